---
- name: Require a backup
  ansible.builtin.assert:
    that: kluster_kubernetes_restore_file | expanduser is file
    fail_msg: Name a file of backup.yml's on this machine, with -e kluster_gateway_restore_file=FILE.
    quiet: true

- name: Restore it
  when: not ansible_check_mode
  vars:
    __kluster_kubernetes_input: "{{ __kluster_kubernetes_scratch.path }}/backup.tar.gz"
  block:
    - name: Make a private folder on the host
      ansible.builtin.tempfile:
        state: directory
      register: __kluster_kubernetes_scratch
      changed_when: false

    - name: Send the backup
      ansible.builtin.copy:
        src: "{{ kluster_kubernetes_restore_file | expanduser | realpath }}"
        dest: "{{ __kluster_kubernetes_input }}"
        mode: "0600"
      changed_when: false
      diff: false

    - name: Have the gateway check and take it
      ansible.builtin.import_tasks: store.yml

    - name: Say what was restored
      ansible.builtin.debug:
        msg: >-
          {{ __kluster_kubernetes_stored.stdout_lines | first
             | default('The volume has a store, so the backup is not used. playbooks/restore.yml adds it to that store.') }}
  rescue:
    - name: Say why it was not restored
      ansible.builtin.fail:
        msg: >-
          {{ ansible_failed_result.msg | regex_replace('^Error: ', '') }}.
          {{ 'The gateway stays stopped, so that it ends no cluster. Run this again with a whole backup.'
             if __kluster_kubernetes_offline else 'The gateway goes on as it was.' }}
  always:
    - name: Clean up on the host
      ansible.builtin.file:
        path: "{{ __kluster_kubernetes_scratch.path }}"
        state: absent
      changed_when: false
      when: __kluster_kubernetes_scratch.path is defined
