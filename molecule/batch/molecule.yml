---
# Two sites of one host each, on the stand-ins for PBS and Flux, with sudo and systemd. It needs root.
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
    KLUSTER_TEST_HOSTS: "1"
scenario:
  # Check mode is in the tests, for the two roles that no other scenario has.
  test_sequence: [destroy, create, prepare, converge, idempotence, verify, destroy]
