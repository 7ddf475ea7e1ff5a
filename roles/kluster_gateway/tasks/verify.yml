---
- name: Require a user to compute as
  ansible.builtin.assert:
    that: kluster_gateway_verify_user | length > 0
    fail_msg: >-
      Set kluster_gateway_verify_user to a member of {{ kluster_gateway_user_group }},
      or leave this check out with --skip-tags verify.
    quiet: true

- name: Compute on a real cluster
  ansible.builtin.command:
    argv: >-
      {{ __kluster_gateway_cli + ['verify', '--user', kluster_gateway_verify_user]
         + ['--timeout', kluster_gateway_verify_timeout | string, '--file', '-'] }}
    stdin: "{{ kluster_gateway_verify_spec | to_json }}"
  environment: "{{ __kluster_gateway_env }}"
  register: __kluster_gateway_verified
  changed_when: false

- name: Show the result
  ansible.builtin.debug:
    msg: "{{ __kluster_gateway_verified.stdout }}"
  when: not ansible_check_mode
