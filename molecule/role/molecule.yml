---
# One role alone, by the example in its README: ROLE=kluster_client molecule test -s role. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    converge: ${MOLECULE_EPHEMERAL_DIRECTORY}/example.yml
    destroy: ../slurm/destroy.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_HOSTS: "7"
    ROLE: ${ROLE:-kluster_runtime}
