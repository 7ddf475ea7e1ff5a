---
- name: Roll the gateway back on Kubernetes
  hosts: kluster_kubernetes
  gather_facts: false
  tasks:
    - name: Go back to the previous release
      ansible.builtin.import_role:
        name: kluster_kubernetes
        tasks_from: rollback
