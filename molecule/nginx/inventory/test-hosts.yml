---
# Laid over the example, which is read first.
site:
  hosts:
    gateway.example.org:
      ansible_host: gateway
    login.example.org:
      ansible_host: controller
      slurm_daemon: slurmctld
    compute:
      slurm_daemon: slurmd
  vars:
    ansible_connection: ssh
    kluster_runtime_wheelhouse: /shared/wheelhouse
    kluster_environment_packages: []
    kluster_gateway_user_group: physics
