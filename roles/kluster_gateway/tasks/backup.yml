---
- name: Make a backup, and bring it here
  when: not ansible_check_mode
  block:
    - name: Make a private folder on the host
      ansible.builtin.tempfile:
        state: directory
      register: __kluster_gateway_scratch
      changed_when: false

    - name: Have the gateway write the backup
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_cli + ['backup', __kluster_gateway_scratch.path ~ '/backup.tar.gz'] }}"
      environment: "{{ __kluster_gateway_env }}"
      changed_when: false

    # The file that fetch writes is open to all, so its folder must not be.
    - name: Make a private folder here
      ansible.builtin.file:
        path: "{{ kluster_gateway_backup_dir }}/{{ inventory_hostname }}"
        state: directory
        mode: "0700"
      register: __kluster_gateway_backups
      delegate_to: localhost
      vars: &on_controller
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"

    - name: Fetch the backup
      ansible.builtin.fetch:
        src: "{{ __kluster_gateway_scratch.path }}/backup.tar.gz"
        dest: "{{ __kluster_gateway_backups.path | realpath }}/{{ now(utc=true, fmt='%Y%m%dT%H%M%SZ') }}.tar.gz"
        flat: true
      register: __kluster_gateway_backup
      no_log: true

    - name: Keep it private, wherever it is moved
      ansible.builtin.file:
        path: "{{ __kluster_gateway_backup.dest }}"
        mode: "0600"
      delegate_to: localhost
      vars: *on_controller

    - name: Say where it is
      ansible.builtin.debug:
        msg: The backup is {{ __kluster_gateway_backup.dest }}
  always:
    - name: Clean up on the host
      ansible.builtin.file:
        path: "{{ __kluster_gateway_scratch.path }}"
        state: absent
      changed_when: false
      when: __kluster_gateway_scratch.path is defined
