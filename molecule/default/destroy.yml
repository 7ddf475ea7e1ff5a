---
- name: Remove the gateway
  hosts: all
  gather_facts: false
  roles:
    - role: kluster_gateway
      kluster_gateway_state: absent
  post_tasks:
    - name: Delete its folder
      ansible.builtin.file:
        path: "{{ site }}"
        state: absent
