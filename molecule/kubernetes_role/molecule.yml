---
# kluster_kubernetes alone, by the example in its README. Starting the test bed's Kubernetes needs root.
platforms:
  - name: localhost
provisioner:
  playbooks:
    create: ../kubernetes/create.yml
    prepare: ../role/example.yml
    converge: ${MOLECULE_EPHEMERAL_DIRECTORY}/example.yml
    destroy: ../kubernetes/destroy.yml
  inventory:
    links:
      hosts: ../kubernetes/inventory.yml
  options:
    extra-vars: >-
      kluster_kubernetes_namespace=molecule kluster_kubernetes_image=localhost/kluster:test
      kluster_runtime_dir=${MOLECULE_EPHEMERAL_DIRECTORY}/site/runtime
  env:
    ROLE: kluster_kubernetes
scenario:
  test_sequence: [destroy, create, prepare, check, converge, idempotence, destroy]
