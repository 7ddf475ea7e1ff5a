---
- name: Stop a gateway whose config has changed
  ansible.builtin.meta: flush_handlers

- name: Ask whether the gateway runs
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['status'] }}"
  environment: "{{ __kluster_gateway_env }}"
  register: __kluster_gateway_status
  changed_when: __kluster_gateway_status.rc != 0 and ansible_check_mode
  failed_when: false
  check_mode: false

- name: Start the gateway
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['serve', '--detach'] }}"
  environment: "{{ __kluster_gateway_env }}"
  changed_when: true
  when: __kluster_gateway_status.rc != 0
