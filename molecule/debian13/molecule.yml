---
# The scenario slurm on Debian 13, which has Python 3.13 and Slurm 24.11. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    create: ../slurm/create.yml
    prepare: ../slurm/prepare.yml
    converge: ../../playbooks/site.yml
    destroy: ../slurm/destroy.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_DEBIAN: trixie
    KLUSTER_TEST_HOSTS: "6"
verifier:
  directory: ../slurm/tests
