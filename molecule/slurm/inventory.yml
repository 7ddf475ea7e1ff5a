---
kluster_gateway:
  hosts:
    gateway:
kluster_slurm:
  children:
    kluster_gateway:
kluster_environment:
  children:
    kluster_gateway:
kluster_client:
  hosts:
    gateway:
    controller:
site:
  hosts:
    gateway:
    controller:
      slurm_daemon: slurmctld
    compute:
      slurm_daemon: slurmd
  vars:
    ansible_connection: ssh
    kluster_runtime_wheelhouse: /shared/wheelhouse
    kluster_environment_dir: /shared/kluster
    kluster_environment_packages: [numpy, pandas]
    kluster_slurm_queue: cpu
    kluster_gateway_host: gateway
    kluster_gateway_user_group: physics
    kluster_gateway_verify_user: alice
    kluster_gateway_verify_timeout: 2m
    kluster_gateway_config:
      timers: {reach_gateway: 5s}
