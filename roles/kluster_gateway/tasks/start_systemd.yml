---
- name: Restart what has changed
  ansible.builtin.meta: flush_handlers

- name: Keep the units running, from boot on
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    state: started
    enabled: true
  loop: "{{ __kluster_gateway_units }}"
  when: not (ansible_check_mode and __kluster_gateway_proxy_unit is changed)

- name: Wait for the gateway to answer through the proxy
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['status', '--wait'] }}"
  environment: "{{ __kluster_gateway_env }}"
  changed_when: false
