---
- name: Restart what has changed
  ansible.builtin.meta: flush_handlers

- name: Ask whether the gateway answers, and whether its units run from boot on
  kluster_query:
    commands:
      status: "{{ __kluster_gateway_cli + ['status'] }}"
      units: "{{ ['systemctl', 'show', '--property=ActiveState,UnitFileState'] + __kluster_gateway_units if __kluster_gateway_systemd else [] }}"
      certificate: "{{ ['cat', __kluster_gateway_cert_file] if kluster_gateway_tls | bool else [] }}"
  environment: "{{ __kluster_gateway_env }}"
  register: __kluster_gateway_state

- name: Start the units
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    state: started
    enabled: true
  loop: "{{ __kluster_gateway_units }}"
  when:
    - __kluster_gateway_systemd and not (ansible_check_mode and __kluster_gateway_service_written.changed | default(false))
    - __kluster_gateway_state.answers.units.stdout.split() | unique | sort != ['ActiveState=active', 'UnitFileState=enabled']

- name: Start the process
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['serve', '--detach'] }}"
  environment: "{{ __kluster_gateway_env }}"
  changed_when: true
  when: not __kluster_gateway_systemd and not __kluster_gateway_state.answers.status.ok

- name: Wait for the gateway to answer, and see that a new release stays up
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['status', '--wait'] + (['--steady'] if __kluster_gateway_steady else []) }}"
  environment: "{{ __kluster_gateway_env }}"
  changed_when: false
  vars:
    __kluster_gateway_steady: "{{ __kluster_gateway_upgrading and __kluster_gateway_undone is not defined }}"
  when: __kluster_gateway_steady or (__kluster_gateway_systemd and not __kluster_gateway_state.answers.status.ok)
