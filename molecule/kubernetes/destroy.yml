---
- name: Remove the namespace, or the whole node
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Delete the namespace
      ansible.builtin.command:
        argv: ["{{ node }}/bin/kubectl", "--kubeconfig={{ node }}/admin.conf", delete, --ignore-not-found, "namespace,pv", molecule]
      changed_when: true
      when: running_node | length > 0

    - name: Stop the node
      ansible.builtin.command:
        argv: ["{{ testbed }}/kubernetes.sh", stop, "{{ node }}"]
      changed_when: true
      when: running_node | length == 0

    - name: Delete the folders
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: ["{{ site }}", "{{ node }}/volumes/molecule"]
