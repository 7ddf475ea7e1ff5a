---
kluster_htcondor:
  hosts:
    gateway:
  vars:
    kluster_htcondor_account: "0123"
    kluster_htcondor_requirements: TotalCpus >= 2
    kluster_htcondor_directives: [+Site = "test"]
kluster_gridengine:
  hosts:
    controller:
  vars:
    kluster_gridengine_qmaster_port: 6444
    kluster_gridengine_queue: all.q
    kluster_gridengine_account: physics
    kluster_gridengine_parallel_environment: dask*
    kluster_gridengine_memory_resource: h_rss
    kluster_gridengine_directives: [-l hostname=controller]
    kluster_gateway_config: {backend: gridengine}
kluster_lsf:
  hosts:
    controller:
      stand_in: lsf
  vars:
    kluster_lsf_env_dir: /opt/lsf
    kluster_lsf_bin_dir: /opt/lsf/bin
    kluster_lsf_queue: gpu
    kluster_lsf_account: "0123"
    kluster_lsf_directives: ["-R 'select[avx2]'"]
kluster_gateway:
  children:
    kluster_htcondor:
    kluster_gridengine:
kluster_environment:
  hosts:
    gateway:
execute_nodes: &other
  hosts:
    compute:
cell_master: *other
all:
  vars:
    ansible_connection: ssh
    kluster_runtime_wheelhouse: /shared/wheelhouse
    kluster_environment_dir: /shared/kluster # All that the execute node shares with the gateway.
    kluster_environment_packages: []
    kluster_gateway_host: "{{ inventory_hostname }}"
    kluster_gateway_user_group: physics
    kluster_gateway_verify_user: alice
    kluster_gateway_verify_timeout: 3m
