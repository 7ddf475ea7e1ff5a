---
- name: Set up the gateway
  when: kluster_gateway_state == 'present'
  block:
    - name: Keep the way back, if this is an upgrade
      ansible.builtin.import_tasks: upgrade_begin.yml

    - name: Check the variables
      ansible.builtin.import_tasks: preflight.yml

    - name: Create the account and the folders
      ansible.builtin.import_tasks: prepare.yml

    - name: Provide the certificate
      ansible.builtin.include_tasks: tls.yml
      when: kluster_gateway_tls | bool

    - name: Write the config
      ansible.builtin.import_tasks: configure.yml

    - name: Look for the store
      ansible.builtin.stat:
        path: "{{ kluster_gateway_state_dir }}/store.sqlite"
        get_checksum: false
      register: __kluster_gateway_store
      when: kluster_gateway_restore_file | length > 0

    - name: Start a new host from a backup
      ansible.builtin.include_tasks: restore_send.yml
      when: kluster_gateway_restore_file | length > 0 and not __kluster_gateway_store.stat.exists

    - name: Let jobs run as their users
      ansible.builtin.include_tasks: sudo.yml
      when: __kluster_gateway_systemd

    - name: Run the gateway
      ansible.builtin.include_tasks: run_{{ kluster_gateway_service }}.yml

    - name: See that a new release stays up
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_cli + ['status', '--wait', '--steady'] }}"
      environment: "{{ __kluster_gateway_env }}"
      changed_when: false
      when: __kluster_gateway_upgrading
  rescue:
    - name: Note what failed
      ansible.builtin.set_fact:
        __kluster_gateway_failure: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) | default('See the failed task above.') }}

    - name: Go back to the old release
      ansible.builtin.include_tasks: upgrade_undo.yml
      when: __kluster_gateway_upgrading

    - name: Stop at the failure
      ansible.builtin.fail:
        msg: "{{ __kluster_gateway_failure }}"

- name: Delete the old release's store and files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: ["{{ __kluster_gateway_kept_store }}", "{{ __kluster_gateway_kept_files }}"]
  when: kluster_gateway_state == 'present' and __kluster_gateway_found.results[0].stat.exists

# Last, and at one stroke: while it is there, the next run takes it for a whole release.
- name: Delete the old release
  ansible.builtin.shell:
    cmd: rm -rf venv.part && mv {{ kluster_runtime_previous | quote }} venv.part && rm -rf venv.part
    chdir: "{{ kluster_runtime_dir }}"
    removes: "{{ kluster_runtime_previous }}"
  when: kluster_gateway_state == 'present' and __kluster_gateway_found.results[0].stat.exists

- name: Tell the client role where it is
  ansible.builtin.import_tasks: facts.yml
  when: kluster_gateway_state == 'present'

- name: Remove the gateway
  ansible.builtin.include_tasks: remove.yml
  when: kluster_gateway_state == 'absent'
