---
# What every scenario shares.
prerun: false
dependency:
  enabled: false
driver:
  name: default
provisioner:
  name: ansible
  config_options:
    defaults:
      callback_result_format: yaml
      display_skipped_hosts: false
      host_key_checking: true
      interpreter_python: auto_silent
    ssh_connection:
      pipelining: true
  env:
    ANSIBLE_ROLES_PATH: ${MOLECULE_PROJECT_DIRECTORY}/roles
    LC_ALL: C.UTF-8
  inventory:
    links:
      hosts: inventory.yml
verifier:
  name: testinfra
  options:
    ansible-inventory: ${MOLECULE_EPHEMERAL_DIRECTORY}/inventory
    durations: "5"
    timeout: "600"
scenario:
  # Check mode runs here on fresh hosts, and in the tests on converged ones.
  test_sequence: [destroy, create, prepare, check, converge, idempotence, verify, destroy]
