---
# inventories/nginx on the Slurm site, with the nginx config of its page in the manual. It needs root.
platforms:
  - name: gateway
provisioner:
  playbooks:
    create: ../slurm/create.yml
    destroy: ../slurm/destroy.yml
  inventory:
    links:
      hosts: inventory
  env:
    ANSIBLE_SSH_COMMON_ARGS: -F ${MOLECULE_EPHEMERAL_DIRECTORY}/hosts/ssh_config
    KLUSTER_TEST_HOSTS: "5"
scenario:
  test_sequence: [destroy, create, prepare, converge, verify, destroy]
