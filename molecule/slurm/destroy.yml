---
- name: Remove the hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the hosts and their network
      ansible.builtin.command:
        argv: ["{{ playbook_dir }}/../../tests/testbed/hosts.sh", down, "{{ molecule_ephemeral_directory }}/hosts"]
      changed_when: true
