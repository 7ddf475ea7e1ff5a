---
# Two sites on Debian 13, with sudo and systemd. One has a real HTCondor pool with no shared homes.
# The other has a real Grid Engine, and beside it the stand-in for LSF. It needs root.
platforms:
  - name: gateway
  - name: controller
provisioner:
  playbooks:
    create: ../slurm/create.yml
    converge: ../../playbooks/site.yml
    destroy: ../slurm/destroy.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_DEBIAN: trixie
    KLUSTER_TEST_HOSTS: "9"
scenario:
  # Check mode is in the tests, for the three roles that no other scenario has.
  test_sequence: [destroy, create, prepare, converge, idempotence, verify, destroy]
