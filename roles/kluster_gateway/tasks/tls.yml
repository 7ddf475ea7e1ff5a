---
- name: Install the site's certificate
  ansible.builtin.include_tasks: tls_own.yml
  when: kluster_gateway_tls_cert | length > 0

- name: Make a certificate, unless one that names this host is there
  ansible.builtin.command:
    argv: >-
      {{ __kluster_gateway_new_cli
         + ['certificate', '--cert', __kluster_gateway_cert_file, '--key', __kluster_gateway_key_file]
         + ['--host', kluster_gateway_host] }}
  register: __kluster_gateway_made
  changed_when: __kluster_gateway_made.stdout is match('Made')
  notify: [Restart the gateway, Restart the proxy]
  when: kluster_gateway_tls_cert | length == 0

- name: Let the service read the key
  ansible.builtin.file:
    path: "{{ __kluster_gateway_key_file }}"
    owner: "{{ __kluster_gateway_owner }}"
    mode: "0600"
  when:
    - __kluster_gateway_systemd and __kluster_gateway_made.stdout | default('') is match('Made|Kept')
    - __kluster_gateway_made is changed or __kluster_gateway_found.answers.key_owner.stdout | trim != kluster_gateway_user ~ ' 600'
