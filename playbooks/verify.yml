---
- name: Compute on a real cluster
  hosts: kluster_gateway
  gather_facts: false
  any_errors_fatal: true
  tags: [verify]
  tasks:
    - name: Verify the gateway
      ansible.builtin.import_role: {name: kluster_gateway, tasks_from: verify}

- name: Compute on a real cluster of pods
  hosts: kluster_kubernetes
  gather_facts: false
  tags: [verify]
  tasks:
    - name: Verify the gateway
      ansible.builtin.import_role: {name: kluster_kubernetes, tasks_from: verify}
