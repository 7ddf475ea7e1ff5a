---
- name: Give each host a user
  hosts: kluster_gateway
  gather_facts: false
  tasks:
    - name: Create the group that may use Kluster
      ansible.builtin.group:
        name: physics

    - name: Create one of its members
      ansible.builtin.user:
        name: alice
        uid: 2001
        groups: [physics]
        home: /srv/alice
        shell: /bin/bash
