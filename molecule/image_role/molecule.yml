---
# kluster_image alone, by the example in its README. It needs root.
platforms:
  - name: localhost
provisioner:
  playbooks:
    create: ../images/create.yml
    prepare: ../role/example.yml
    converge: ${MOLECULE_EPHEMERAL_DIRECTORY}/example.yml
    destroy: ../images/destroy.yml
  inventory:
    links:
      hosts: ../images/inventory.yml
  env:
    CONTAINERS_STORAGE_CONF: ${MOLECULE_EPHEMERAL_DIRECTORY}/site/storage.conf
    ROLE: kluster_image
scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, destroy]
