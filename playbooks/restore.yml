---
# Needs -e kluster_gateway_restore_file=FILE. The gateway restarts, and its proxy goes on.
- name: Restore the gateway
  hosts: kluster_gateway
  gather_facts: false
  tasks:
    - name: Restore the gateway
      ansible.builtin.import_role:
        name: kluster_gateway
        tasks_from: restore

- name: Restore the gateway on Kubernetes
  hosts: kluster_kubernetes
  gather_facts: false
  tasks:
    - name: Restore the gateway
      ansible.builtin.import_role:
        name: kluster_kubernetes
        tasks_from: restore
