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
  changed_when: true
  no_log: true
  when: __kluster_client_login.rc != 0
