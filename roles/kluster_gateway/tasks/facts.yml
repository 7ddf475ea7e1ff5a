---
- name: Read the certificate
  ansible.builtin.slurp:
    src: "{{ __kluster_gateway_cert_file }}"
  register: __kluster_gateway_cert
  failed_when: __kluster_gateway_cert.content is not defined and not ansible_check_mode
  when: kluster_gateway_tls | bool

- name: Publish the URL and the certificate
  ansible.builtin.set_fact:
    kluster_gateway_url: "{{ __kluster_gateway_site.public_url }}"
    kluster_gateway_certificate: "{{ __kluster_gateway_cert.content | default('') | b64decode }}"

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
