---
- name: Require root and systemd for a service
  ansible.builtin.assert:
    that: ansible_facts.user_uid == 0 and ansible_facts.service_mgr == 'systemd'
    fail_msg: >-
      A service needs root and systemd. Use --become,
      or set kluster_gateway_service to process, as inventories/local does.
    quiet: true
  when: __kluster_gateway_systemd

- name: Require a service and plain names for the sudo rule
  ansible.builtin.assert:
    that:
      - __kluster_gateway_systemd
      - kluster_gateway_user != 'root'
      - kluster_gateway_user is match('[A-Za-z_][\w.-]*$')
      - kluster_gateway_user_group is match('[A-Za-z_][\w.-]*$')
      - kluster_gateway_launcher is match('/[\w./-]+$')
    fail_msg: >-
      kluster_gateway_user_group needs kluster_gateway_service set to systemd, an account other than root,
      and only letters, digits and _ . - in the names of the account, the group and the launcher.
    quiet: true
  when: kluster_gateway_user_group | length > 0

- name: Require a certificate and its key together
  ansible.builtin.assert:
    that: (kluster_gateway_tls_cert | length > 0) == (kluster_gateway_tls_key | length > 0)
    fail_msg: Set both kluster_gateway_tls_cert and kluster_gateway_tls_key, or neither.
    quiet: true

- name: Require an issuer key that cannot be guessed
  ansible.builtin.assert:
    that: kluster_gateway_issuer_key | length == 0 or kluster_gateway_issuer_key | trim | length >= 32
    fail_msg: kluster_gateway_issuer_key needs 32 characters or more. `openssl rand -hex 32` makes one.
    quiet: true

- name: Require an inner port that is free, or ours
  when: __kluster_gateway_systemd
  check_mode: false
  block:
    - name: Ask systemd which port it holds
      ansible.builtin.systemd_service:
        name: kluster-gateway.socket
      register: __kluster_gateway_socket

    - name: See that nothing else listens there
      ansible.builtin.wait_for:
        port: "{{ kluster_gateway_inner_port }}"
        state: stopped
        timeout: 1
        msg: >-
          Port {{ kluster_gateway_inner_port }} is taken by another program.
          End that program, or choose another kluster_gateway_inner_port.
      when: >-
        __kluster_gateway_socket.status.ActiveState != 'active'
        or ':%s ' % kluster_gateway_inner_port not in __kluster_gateway_socket.status.Listen

    - name: Require two different ports
      ansible.builtin.assert:
        that: kluster_gateway_inner_port | int != kluster_gateway_port | int
        fail_msg: kluster_gateway_port and kluster_gateway_inner_port are the same. Change one.
        quiet: true
