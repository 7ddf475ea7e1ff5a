---
- name: Try the saved login
  ansible.builtin.command:
    argv: ["{{ kluster_runtime_command }}", login, --status, --gateway, "{{ kluster_client_gateway_url }}"]
  environment: "{{ __kluster_client_env }}"
  register: __kluster_client_login
  changed_when: false
  failed_when: false
  check_mode: false

- name: Save the token
  ansible.builtin.command:
    argv: ["{{ kluster_runtime_command }}", login, --with-token, --gateway, "{{ kluster_client_gateway_url }}"]
    stdin: "{{ kluster_client_token }}"
  environment: "{{ __kluster_client_env }}"
  register: __kluster_client_saved
  changed_when: true
  failed_when: false
  no_log: true
  when: __kluster_client_login.rc != 0

- name: Require that it was saved
  ansible.builtin.assert:
    that: __kluster_client_saved.rc | default(0) == 0
    fail_msg: "kluster_client_token could not be saved. {{ __kluster_client_saved.stderr | default('') }}"
    quiet: true
