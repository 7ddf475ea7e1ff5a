---
- name: Publish the URL, the certificate, the environments and the release
  ansible.builtin.set_fact:
    kluster_gateway_url: "{{ __kluster_gateway_site.public_url }}"
    kluster_gateway_certificate: "{{ __kluster_gateway_state.answers.certificate.stdout | default('') }}"
    kluster_gateway_pythons: "{{ __kluster_gateway_pythons }}"
    kluster_gateway_release: "{{ kluster_runtime_release }}"
  vars:
    __kluster_gateway_served: "{{ __kluster_gateway_site }}"

- name: Publish a token for the login user
  when: kluster_gateway_login_user | length > 0 and not ansible_check_mode
  no_log: true
  block:
    - name: Have the gateway write a token
      ansible.builtin.command:
        argv: >-
          {{ __kluster_gateway_cli + ['token', '--user', kluster_gateway_login_user]
             + ['--app', 'cli', '--scope', 'kluster:user', '--expires', '365d'] }}
      environment: "{{ __kluster_gateway_env }}"
      register: __kluster_gateway_token
      changed_when: false

    - name: Keep it for the client role
      ansible.builtin.set_fact:
        kluster_gateway_login_token: "{{ __kluster_gateway_token.stdout }}"
