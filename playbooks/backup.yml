---
# Writes the store, the keys and the audit log to kluster_gateway_backup_dir. The gateway goes on.
- name: Back the gateway up
  hosts: kluster_gateway
  gather_facts: false
  tasks:
    - name: Back the gateway up
      ansible.builtin.import_role:
        name: kluster_gateway
        tasks_from: backup

- name: Back the gateway up on Kubernetes
  hosts: kluster_kubernetes
  gather_facts: false
  tasks:
    - name: Back the gateway up
      ansible.builtin.import_role:
        name: kluster_kubernetes
        tasks_from: backup
