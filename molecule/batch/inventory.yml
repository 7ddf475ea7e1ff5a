---
kluster_pbs:
  hosts:
    gateway:
      stand_in: pbs
  vars:
    kluster_pbs_conf: /opt/pbs/pbs.conf
    kluster_pbs_queue: workq
    kluster_pbs_account: "0123"
    kluster_pbs_directives: ["-l select=1:ncpus={cores}:mem={memory}:ngpus={gpus}", -l place=pack]
kluster_flux:
  hosts:
    controller:
      stand_in: flux
  vars:
    kluster_flux_bin_dir: /opt/flux/bin
    kluster_flux_uri: local:///opt/flux/flux.socket
    kluster_flux_queue: gpu
kluster_gateway:
  children:
    kluster_pbs:
    kluster_flux:
  vars:
    ansible_connection: ssh
    kluster_runtime_wheelhouse: /shared/wheelhouse
    kluster_gateway_user_group: physics
    kluster_gateway_verify_user: alice
    kluster_gateway_verify_timeout: 3m
