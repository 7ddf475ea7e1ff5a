---
- name: Look for the units
  ansible.builtin.find:
    paths: /etc/systemd/system
    patterns: "{{ __kluster_gateway_units }}"
  register: __kluster_gateway_present
  when: __kluster_gateway_systemd

- name: Stop everything, before anything is removed
  vars:
    __kluster_gateway_installed: >-
      {{ __kluster_gateway_units | select('in', __kluster_gateway_present.files | default([]) | map(attribute='path') | map('basename')) }}
  block:
    - name: Stop the units
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: stopped
        enabled: false
      loop: "{{ __kluster_gateway_installed }}"

    - name: Stop the gateway and every cluster
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_cli + ['stop', '--clusters'] + (['--force'] if kluster_gateway_force | bool else []) }}"
        removes: "{{ __kluster_gateway_config_file }}"
      environment: "{{ __kluster_gateway_env }}"
      register: __kluster_gateway_stopped
      failed_when: __kluster_gateway_stopped.rc != 0 and not kluster_gateway_force | bool

    - name: Stop what release 0.1.0 can, which has no --force
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_cli + ['stop', '--clusters'] }}"
      environment: "{{ __kluster_gateway_env }}"
      register: __kluster_gateway_tried
      changed_when: true
      failed_when: false
      when: __kluster_gateway_stopped.rc == 2
  rescue:
    - name: Start the units again
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: started
        enabled: true
      loop: "{{ __kluster_gateway_installed }}"

    - name: Say that nothing is removed
      ansible.builtin.fail:
        msg: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) }}
          Nothing was removed. To remove Kluster all the same, and cancel the jobs yourself, add -e kluster_gateway_force=true.

- name: Name the jobs that are left
  kluster_check:
    warn: "{{ __kluster_gateway_said.stdout_lines | default([]) + __kluster_gateway_said.stderr_lines | default([]) }}"
  vars:
    __kluster_gateway_said: "{{ __kluster_gateway_stopped if __kluster_gateway_tried is skipped else __kluster_gateway_tried }}"
  when: kluster_gateway_force | bool

- name: Remove the units, the sudo rule, the launcher, the config, and what an upgrade has kept
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ (__kluster_gateway_service_files + __kluster_gateway_admin_files | map(attribute='path') | select if __kluster_gateway_systemd else [])
       + [__kluster_gateway_config_file]
       + [kluster_gateway_config_dir ~ '/', kluster_gateway_state_dir ~ '/store.'] | product(['previous', 'upgrade']) | map('join') }}

- name: Have systemd forget the units
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: __kluster_gateway_present.matched | default(0) > 0

- name: Delete what is kept otherwise
  when: kluster_gateway_purge | bool
  block:
    - name: Delete the state and the certificate
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop:
        - "{{ kluster_gateway_state_dir }}"
        - "{{ __kluster_gateway_cert_file }}"
        - "{{ __kluster_gateway_key_file }}"

    - name: Look for the account
      ansible.builtin.getent:
        database: passwd
        key: "{{ kluster_gateway_user }}"
        fail_key: false
      when: __kluster_gateway_systemd

    - name: Delete the account, if this role made it
      ansible.builtin.user:
        name: "{{ kluster_gateway_user }}"
        state: absent
      when: __kluster_gateway_systemd and 'Kluster gateway' in (ansible_facts.getent_passwd[kluster_gateway_user] or [])
