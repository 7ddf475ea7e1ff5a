---
- name: Look for the account and sudo, and at who holds the key and the inner port
  kluster_query:
    commands:
      account: [getent, passwd, "{{ kluster_gateway_user }}"]
      sudo: [ls, /usr/bin/sudo, "{{ kluster_runtime_system_python if kluster_runtime_on_el8 else '/' }}"]
      key_owner: [stat, --format=%U %a, "{{ __kluster_gateway_key_file }}"]
      socket: [systemctl, show, "--property=LoadState,ActiveState,Listen", kluster-gateway.socket]
  register: __kluster_gateway_found
  when: __kluster_gateway_systemd

- name: Check the variables
  kluster_check:
    spelling: true
    require:
      - that: "{{ not __kluster_gateway_systemd or (ansible_facts.user_uid == 0 and ansible_facts.service_mgr == 'systemd') }}"
        otherwise: >-
          A service needs root and systemd. Use --become,
          or set kluster_gateway_service to process, as inventories/local does.
      - that: >-
          {{ not kluster_gateway_user_group
             or (__kluster_gateway_systemd and kluster_gateway_user != 'root' and kluster_gateway_launcher is match('/[\w./-]+\Z')
                 and [kluster_gateway_user, kluster_gateway_user_group] | reject('match', '[A-Za-z_][\w.-]*\Z') | length == 0) }}
        otherwise: >-
          kluster_gateway_user_group needs kluster_gateway_service set to systemd, an account other than root,
          and only letters, digits and _ . - in the names of the account, the group and the launcher.
      - that: "{{ (kluster_gateway_tls_cert | length > 0) == (kluster_gateway_tls_key | length > 0) }}"
        otherwise: Set both kluster_gateway_tls_cert and kluster_gateway_tls_key, or neither.
      - that: "{{ kluster_gateway_issuer_key | length == 0 or kluster_gateway_issuer_key | trim | length >= 32 }}"
        otherwise: kluster_gateway_issuer_key needs 32 characters or more. `openssl rand -hex 32` makes one.
      - that: "{{ not __kluster_gateway_systemd or kluster_gateway_inner_port | int != kluster_gateway_port | int }}"
        otherwise: kluster_gateway_port and kluster_gateway_inner_port are the same. Change one.
    warn: "{{ [__kluster_gateway_replaced] if __kluster_gateway_lost_directives else [] }}"
  vars:
    __kluster_gateway_replaced: >-
      The directives in kluster_gateway_config replace those of the backend's role, so no job gets
      {{ __kluster_gateway_lost_directives | join(' or ') }}. Move yours to the role's variable for directives.

- name: Require an inner port that is free, unless it is ours
  ansible.builtin.wait_for:
    port: "{{ kluster_gateway_inner_port }}"
    state: stopped
    timeout: 1
    msg: >-
      Port {{ kluster_gateway_inner_port }} is taken by another program.
      End that program, or choose another kluster_gateway_inner_port.
  check_mode: false
  when:
    - __kluster_gateway_systemd
    - >-
      'ActiveState=active' not in __kluster_gateway_found.answers.socket.stdout
      or ':%s ' % kluster_gateway_inner_port not in __kluster_gateway_found.answers.socket.stdout
