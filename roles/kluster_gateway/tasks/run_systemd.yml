---
- name: Write the socket unit
  ansible.builtin.template:
    src: kluster-gateway.socket.j2
    dest: /etc/systemd/system/kluster-gateway.socket
    mode: "0644"
  notify: [Close the inner port, Restart the gateway]

- name: Write the gateway's unit
  ansible.builtin.template:
    src: kluster-gateway.service.j2
    dest: /etc/systemd/system/kluster-gateway.service
    mode: "0644"
  notify: Restart the gateway

- name: Write the proxy's unit
  ansible.builtin.template:
    src: kluster-proxy.service.j2
    dest: /etc/systemd/system/kluster-proxy.service
    mode: "0644"
  register: __kluster_gateway_proxy_unit
  notify: Restart the proxy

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
