---
- name: Start a pool of an access point and an execute node
  hosts: kluster_htcondor:execute_nodes
  gather_facts: false
  tasks:
    - name: Configure it
      ansible.builtin.template:
        src: pool.conf.j2
        dest: /etc/condor/config.d/50-pool.conf
        mode: "0644"

    - name: Make the folder for its key
      ansible.builtin.file:
        path: /etc/condor/passwords.d
        state: directory
        mode: "0700"

    - name: Give the daemons a key in common
      ansible.builtin.copy:
        content: "{{ lookup('ansible.builtin.password', molecule_ephemeral_directory ~ '/pool.key') }}"
        dest: /etc/condor/passwords.d/POOL
        mode: "0600"

    - name: Start them
      ansible.builtin.systemd_service:
        name: condor
        state: started

    - name: Wait for the access point and the execute node
      ansible.builtin.command: condor_status -any -af MyType
      register: daemons
      until: daemons.stdout_lines is superset(['Scheduler', 'Machine'])
      retries: 60
      delay: 1
      changed_when: false
