---
- name: Keep the files that the old release runs with, if this is an upgrade
  kluster_upgrade:
    step: begin
    files: "{{ [__kluster_gateway_config_file] + (__kluster_gateway_service_files if __kluster_gateway_systemd else []) }}"
    <<: &folders
      runtime_dir: "{{ kluster_runtime_dir }}"
      config_dir: "{{ kluster_gateway_config_dir }}"
      state_dir: "{{ kluster_gateway_state_dir }}"
  register: __kluster_gateway_upgrade

- name: Bring this release up
  block:
    - name: Create the account and the folders
      ansible.builtin.import_tasks: prepare.yml

    - name: Provide the certificate
      ansible.builtin.import_tasks: tls.yml
      when: kluster_gateway_tls | bool

    - name: Write the config
      ansible.builtin.import_tasks: configure.yml

    - name: Start a new host from a backup
      ansible.builtin.include_tasks: restore_if_new.yml
      when: kluster_gateway_restore_file | length > 0

    - name: Write the units, the launcher and its sudo rule
      ansible.builtin.import_tasks: service.yml
      when: __kluster_gateway_systemd

    - name: End the old release's gateway, copy its store, and switch the link
      kluster_upgrade:
        step: switch
        <<: *folders
      register: __kluster_gateway_switched
      notify: Restart the gateway
      when: __kluster_gateway_upgrade.switch

    - name: Start the gateway
      ansible.builtin.import_tasks: start.yml
  rescue:
    - name: Note what failed
      ansible.builtin.set_fact:
        __kluster_gateway_failure: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) | default('See the failed task above.') }}

    - name: Go back to the old release
      ansible.builtin.include_tasks: undo.yml
      vars:
        # A copy that an interrupted run has left may be months behind the store.
        __kluster_gateway_old_store: "{{ 'always' if __kluster_gateway_switched.changed | default(false) else 'if_needed' }}"
      when: __kluster_gateway_upgrading

    - name: Stop at the failure
      ansible.builtin.fail:
        msg: "{{ __kluster_gateway_failure }}"

- name: Finish an upgrade
  when: __kluster_gateway_upgrading
  block:
    - name: Keep the old release as the one to go back to
      kluster_upgrade:
        step: finish
        <<: *folders

    - name: Delete the older releases that no cluster uses
      ansible.builtin.include_tasks: prune.yml
