---
- name: Have the runtime write the launcher for this config
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_new_cli + ['launcher', '--config', '/dev/stdin'] }}"
    stdin: "{{ __kluster_gateway_site | to_json }}"
  register: __kluster_gateway_launcher
  changed_when: false
  check_mode: false
  when: kluster_gateway_user_group | length > 0 and kluster_runtime_ready

- name: Write the units, the launcher, its sudo rule, and the command's link
  kluster_files:
    files: "{{ __kluster_gateway_unit_files + __kluster_gateway_sudo_files + __kluster_gateway_admin_files }}"
  register: __kluster_gateway_service_written
  vars:
    __kluster_gateway_unit_files:
      - path: /etc/systemd/system/kluster-gateway.socket
        content: "{{ lookup('ansible.builtin.template', 'kluster-gateway.socket.j2') }}"
      - path: /etc/systemd/system/kluster-gateway.service
        content: "{{ lookup('ansible.builtin.template', 'kluster-gateway.service.j2') }}"
      - path: /etc/systemd/system/kluster-proxy.service
        content: "{{ lookup('ansible.builtin.template', 'kluster-proxy.service.j2') }}"
    __kluster_gateway_sudo_files:
      - path: "{{ kluster_gateway_launcher }}"
        content: "{{ __kluster_gateway_launcher.stdout | default('') }}\n"
        mode: "0755"
        <<: &of_root
          state: "{{ 'file' if kluster_gateway_user_group else 'absent' }}"
          owner: root
          group: root
      - path: "{{ __kluster_gateway_sudoers }}"
        content: "{{ lookup('ansible.builtin.template', 'sudoers.j2') }}"
        mode: "0440"
        validate: [/usr/sbin/visudo, --check, --file]
        <<: *of_root

- name: Note what has to restart
  ansible.builtin.import_tasks: notify.yml
  vars:
    __kluster_gateway_changed: "{{ __kluster_gateway_service_written.paths }}"
