---
# As most login nodes are, the gateway's host is a submit host and no admin host. It also runs the jobs.
- name: Start a cell
  hosts: cell_master:kluster_gridengine
  gather_facts: false
  tasks:
    - name: Name the master of the package's cell
      ansible.builtin.copy:
        content: "{{ groups.cell_master | first }}\n"
        dest: /var/lib/gridengine/default/common/act_qmaster
        owner: sgeadmin
        mode: "0644"

    - name: Start the master
      ansible.builtin.systemd_service:
        name: gridengine-master
        state: started
      when: "'cell_master' in group_names"

    - name: Give the cell a queue, a project and a parallel environment
      ansible.builtin.script:
        cmd: fill-cell.sh {{ groups.kluster_gridengine | first }}
        creates: /var/lib/gridengine/filled
      when: "'cell_master' in group_names"

    - name: Start the execution daemon
      ansible.builtin.systemd_service:
        name: gridengine-exec
        state: started
      when: "'kluster_gridengine' in group_names"
