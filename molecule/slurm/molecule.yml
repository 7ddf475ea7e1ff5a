---
# A site of three hosts with real Slurm, rolled out by playbooks/site.yml. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    converge: ../../playbooks/site.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
