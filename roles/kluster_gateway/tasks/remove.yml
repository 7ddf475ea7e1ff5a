---
- name: Stop and remove the units
  when: __kluster_gateway_systemd
  block:
    - name: Look for the units
      ansible.builtin.find:
        paths: /etc/systemd/system
        patterns: "{{ __kluster_gateway_units }}"
      register: __kluster_gateway_present

    - name: Stop the units
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: stopped
        enabled: false
      loop: "{{ __kluster_gateway_units }}"
      when: item in __kluster_gateway_present.files | map(attribute='path') | map('basename')

    - name: Remove the units
      ansible.builtin.file:
        path: /etc/systemd/system/{{ item }}
        state: absent
      loop: "{{ __kluster_gateway_units }}"

    - name: Have systemd forget them
      ansible.builtin.systemd_service:
        daemon_reload: true
      when: __kluster_gateway_present.matched > 0

- name: Stop the gateway and every cluster
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['stop', '--clusters'] }}"
    removes: "{{ __kluster_gateway_config_file }}"
  environment: "{{ __kluster_gateway_env }}"

- name: Remove the config, the sudo rule and the launcher
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ [__kluster_gateway_config_file, __kluster_gateway_kept_files, __kluster_gateway_kept_store]
       + ([__kluster_gateway_sudoers, kluster_gateway_launcher] if __kluster_gateway_systemd else []) }}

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
