---
# The Slurm site as an earlier release left it, with a Prometheus. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    destroy: ../slurm/destroy.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_HOSTS: "4"
scenario:
  # The tests run site.yml themselves, while a computation is under way.
  test_sequence: [destroy, create, prepare, verify, destroy]
