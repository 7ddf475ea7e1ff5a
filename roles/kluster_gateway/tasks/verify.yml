---
- name: Require a user to compute as
  ansible.builtin.fail:
    msg: >-
      Set kluster_gateway_verify_user to a member of {{ kluster_gateway_user_group }},
      or leave this check out with --skip-tags verify.
  when: kluster_gateway_verify_user | length == 0

- name: Compute on a real cluster
  ansible.builtin.command:
    argv: >-
      {{ __kluster_gateway_cli + ['verify', '--user', kluster_gateway_verify_user]
         + ['--timeout', kluster_gateway_verify_timeout | string, '--file', '-'] }}
    stdin: "{{ kluster_gateway_verify_spec | to_json }}"
  environment: "{{ __kluster_gateway_env }}"
  register: __kluster_gateway_verified
  changed_when: false
  # 3: a job started and crashed. A long queue is no fault of the release.
  failed_when: __kluster_gateway_verified.rc not in ([0, 3] if __kluster_gateway_on_trial else [0])

- name: Go back from a new release, since it crashes
  ansible.builtin.include_tasks: undo.yml
  vars:
    __kluster_gateway_failure: "{{ __kluster_gateway_verified.stderr }}"
    __kluster_gateway_old_store: "{{ 'if_needed' if __kluster_gateway_upgrading else 'never' }}"
  when: not ansible_check_mode and __kluster_gateway_verified.rc == 3

- name: Note that a new release has computed
  kluster_upgrade:
    step: prove
    runtime_dir: "{{ kluster_runtime_dir }}"
    config_dir: "{{ kluster_gateway_config_dir }}"
    state_dir: "{{ kluster_gateway_state_dir }}"
  when: __kluster_gateway_on_trial

- name: Show the result
  ansible.builtin.debug:
    msg: "{{ __kluster_gateway_verified.stdout }}"
  when: not ansible_check_mode
