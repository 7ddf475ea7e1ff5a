---
- name: Stop the inner port's unit
  listen: Close the inner port
  ansible.builtin.systemd_service:
    name: kluster-gateway.socket
    state: stopped
    daemon_reload: true
  when: not ansible_check_mode

- name: Restart the gateway's unit
  listen: Restart the gateway
  ansible.builtin.systemd_service:
    name: kluster-gateway.service
    state: restarted
    daemon_reload: true
  when: __kluster_gateway_has_units and not ansible_check_mode

- name: Restart the proxy's unit
  listen: Restart the proxy
  ansible.builtin.systemd_service:
    name: kluster-proxy.service
    state: restarted
    daemon_reload: true
  when: __kluster_gateway_has_units and not ansible_check_mode

# The role starts it again, and it then replaces a proxy whose settings are out of date.
- name: Stop the gateway's process
  listen: Restart the gateway
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['stop', '--keep-proxy'] }}"
    removes: "{{ __kluster_gateway_config_file }}"
  environment: "{{ __kluster_gateway_env }}"
  changed_when: true
  when: not __kluster_gateway_systemd
