---
kluster_runtime: &one
  hosts:
    gateway:
kluster_environment: *one
kluster_client: *one
kluster_gateway: *one
kluster_slurm: *one
kluster_monitoring: *one
kluster_htcondor: *one
kluster_gridengine: *one
kluster_lsf:
  hosts:
    gateway:
      stand_in: lsf
      kluster_lsf_env_dir: /opt/lsf
      kluster_lsf_bin_dir: /opt/lsf/bin
execute_nodes: &other
  hosts:
    compute:
cell_master: *other
kluster_pbs:
  hosts:
    controller:
      stand_in: pbs
      kluster_pbs_conf: /opt/pbs/pbs.conf
kluster_flux:
  hosts:
    compute:
      stand_in: flux
      kluster_flux_bin_dir: /opt/flux/bin
      kluster_flux_uri: local:///opt/flux/flux.socket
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
    vault_kluster_metrics_key: an-example
