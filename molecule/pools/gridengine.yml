---
- name: Start a cell of one host
  hosts: kluster_gridengine
  gather_facts: false
  tasks:
    - name: Make this host the master of the package's cell
      ansible.builtin.copy:
        content: "{{ inventory_hostname }}\n"
        dest: /var/lib/gridengine/default/common/act_qmaster
        owner: sgeadmin
        mode: "0644"

    - name: Start the master
      ansible.builtin.systemd_service:
        name: gridengine-master
        state: started

    - name: Give the cell a queue, a project and a parallel environment
      ansible.builtin.script:
        cmd: fill-cell.sh
        creates: /var/lib/gridengine/filled

    - name: Start the execution daemon
      ansible.builtin.systemd_service:
        name: gridengine-exec
        state: started
