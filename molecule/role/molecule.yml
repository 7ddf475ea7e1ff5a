---
# One role alone, by the example in its README: ROLE=kluster_client molecule test -s role. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    converge: converge.yml
  inventory:
    links:
      hosts: inventories/${ROLE:-kluster_runtime}.yml
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_HOSTS: "7"
