---
- name: Require a backup
  ansible.builtin.assert:
    that: kluster_gateway_restore_file | expanduser is file
    fail_msg: Name a file of backup.yml's on this machine, with -e kluster_gateway_restore_file=FILE.
    quiet: true

- name: Restore it
  when: not ansible_check_mode
  block:
    - name: Make a private folder on the host
      ansible.builtin.tempfile:
        state: directory
      register: __kluster_gateway_scratch
      changed_when: false

    - name: Send the backup
      ansible.builtin.copy:
        src: "{{ kluster_gateway_restore_file | expanduser | realpath }}"
        dest: "{{ __kluster_gateway_scratch.path }}/backup.tar.gz"
        mode: "0600"
      diff: false

    - name: Have the gateway check and take it
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_cli + ['restore', __kluster_gateway_scratch.path ~ '/backup.tar.gz'] }}"
      environment: "{{ __kluster_gateway_env }}"
      register: __kluster_gateway_restored
      changed_when: true
      notify: Restart the gateway

    - name: Say what was restored
      ansible.builtin.debug:
        msg: "{{ __kluster_gateway_restored.stdout_lines | first }}"
  always:
    - name: Clean up on the host
      ansible.builtin.file:
        path: "{{ __kluster_gateway_scratch.path }}"
        state: absent
      changed_when: false
      when: __kluster_gateway_scratch.path is defined
