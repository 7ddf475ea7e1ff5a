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

- name: Hand over from an old release
  ansible.builtin.import_tasks: upgrade_hand_over.yml

- name: Start the gateway
  ansible.builtin.import_tasks: start_systemd.yml
