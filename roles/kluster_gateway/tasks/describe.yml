---
- name: Read the gateway's config and certificate
  ansible.builtin.slurp:
    src: "{{ __kluster_gateway_there.config_dir }}/{{ item }}"
  loop: [gateway.yml, gateway.crt]
  delegate_to: "{{ kluster_gateway_runs_on }}"
  register: __kluster_gateway_read
  failed_when: false
  no_log: true # The config may hold secrets.
  when: &unknown hostvars[kluster_gateway_runs_on].kluster_gateway_url | default('') == ''

- name: Publish what they say
  when: *unknown
  vars:
    __kluster_gateway_texts: "{{ __kluster_gateway_read.results | map(attribute='content', default='') | map('b64decode') }}"
    __kluster_gateway_served: "{{ __kluster_gateway_texts[0] | from_yaml }}"
  block:
    - name: Require a config
      ansible.builtin.assert:
        that: __kluster_gateway_texts[0] | length > 0
        fail_msg: >-
          Ansible cannot read {{ __kluster_gateway_there.config_dir }}/gateway.yml on {{ kluster_gateway_runs_on }}.
          Roll out the gateway there first.
        quiet: true

    - name: Publish the URL, the certificate, the environments and the release
      ansible.builtin.set_fact:
        kluster_gateway_url: "{{ __kluster_gateway_served.public_url }}"
        kluster_gateway_certificate: "{{ __kluster_gateway_texts[1] if __kluster_gateway_served.tls | default(none) else '' }}"
        kluster_gateway_pythons: "{{ __kluster_gateway_pythons }}"
        kluster_gateway_release: "{{ __kluster_gateway_texts[0] | regex_findall('for release (\\w+)') | first | default('') }}"
      delegate_to: "{{ kluster_gateway_runs_on }}"
      delegate_facts: true
