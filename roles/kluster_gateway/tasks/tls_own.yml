---
- name: Install the site's certificate
  notify: [Restart the gateway, Restart the proxy]
  block:
    - name: Check that the key fits the certificate
      ansible.builtin.command:
        argv: "{{ __kluster_gateway_new_cli + ['check-pair'] }}"
        stdin: "{{ kluster_gateway_tls_cert }}\n{{ kluster_gateway_tls_key }}"
      register: __kluster_gateway_pair
      changed_when: false
      failed_when: false
      no_log: true

    - name: Keep the old certificate if it does not
      ansible.builtin.assert:
        that: __kluster_gateway_pair.rc | default(0) == 0
        fail_msg: kluster_gateway_tls_key must be the PEM key of kluster_gateway_tls_cert, with no password.
        quiet: true

    - name: Install the certificate
      ansible.builtin.copy:
        content: "{{ kluster_gateway_tls_cert }}"
        dest: "{{ __kluster_gateway_cert_file }}"
        mode: "0644"

    - name: Install its key
      ansible.builtin.copy:
        content: "{{ kluster_gateway_tls_key }}"
        dest: "{{ __kluster_gateway_key_file }}"
        owner: "{{ __kluster_gateway_owner }}"
        mode: "0600"
      no_log: true
      diff: false
