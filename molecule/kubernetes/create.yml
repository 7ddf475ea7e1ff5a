---
- name: Provide a node and a namespace
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start the node, with an image
      ansible.builtin.command:
        argv: "{{ item }}"
      loop:
        - ["{{ testbed }}/kubernetes.sh", start, "{{ node }}"]
        - ["{{ ansible_playbook_python }}", "{{ testbed }}/kubernetes/images.py", "{{ node }}", kluster]
      changed_when: true
      when: running_node | length == 0

    - name: Make the namespace
      ansible.builtin.command:
        argv: ["{{ testbed }}/kubernetes/namespace.sh", "{{ node }}", molecule]
      changed_when: true
