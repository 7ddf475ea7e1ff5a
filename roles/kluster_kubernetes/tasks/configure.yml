---
- name: Read the files that are there
  ansible.builtin.command:
    argv: "{{ __kluster_kubernetes_cli + ['get', 'secret', 'kluster-' ~ item, '--ignore-not-found', '--output=jsonpath={.data}'] }}"
  loop: [gateway, proxy]
  register: __kluster_kubernetes_secrets
  changed_when: false
  failed_when: false
  check_mode: false
  no_log: true

- name: Require that they could be read
  ansible.builtin.assert:
    that: __kluster_kubernetes_secrets.results | map(attribute='rc') | max == 0
    fail_msg: "{{ __kluster_kubernetes_secrets.results | map(attribute='stderr') | join(' ') }}"
    quiet: true

- name: Have Kluster check the config, and make the keys that are missing
  ansible.builtin.command:
    argv: ["{{ kluster_runtime_command }}", gateway, files-apart]
    stdin: "{{ __kluster_kubernetes_request | to_json }}"
  vars:
    __kluster_kubernetes_request:
      config: "{{ __kluster_kubernetes_site }}"
      files: "{{ kluster_kubernetes_files }}"
      kept: "{{ __kluster_kubernetes_kept.gateway | combine(__kluster_kubernetes_kept.proxy) }}"
      inner_host: "{{ __kluster_kubernetes_addresses['kluster-gateway'] }}"
      public_hosts: ["{{ __kluster_kubernetes_host }}", "kluster.{{ kluster_kubernetes_namespace }}.svc"]
      public_cert: "{{ kluster_kubernetes_tls_cert }}"
      public_key: "{{ kluster_kubernetes_tls_key }}"
  register: __kluster_kubernetes_made
  changed_when: false
  failed_when: false
  check_mode: false
  no_log: true

- name: Say what is wrong with it
  ansible.builtin.assert:
    # 2: Kluster is not installed yet.
    that: __kluster_kubernetes_made.rc == 0 or (ansible_check_mode and __kluster_kubernetes_made.rc == 2)
    fail_msg: >-
      {{ __kluster_kubernetes_made.stderr | default('') | regex_replace('^Error: ', '') }}
      The old config is unchanged. These keys come from kluster_kubernetes_config.
    quiet: true

- name: Store the files
  when: __kluster_kubernetes_made.rc == 0 and __kluster_kubernetes_files != __kluster_kubernetes_kept
  block:
    - name: Write the Secrets
      ansible.builtin.command:
        argv: >-
          {{ __kluster_kubernetes_cli + ['apply'] + __kluster_kubernetes_from_input
             + (['--dry-run=server'] if ansible_check_mode else []) }}
        stdin: "{{ lookup('ansible.builtin.template', 'secrets.yml.j2') }}"
      register: __kluster_kubernetes_stored
      changed_when: true
      failed_when: false
      check_mode: false
      no_log: true

    - name: Require that they were written
      ansible.builtin.assert:
        that: __kluster_kubernetes_stored.rc == 0
        fail_msg: "{{ __kluster_kubernetes_stored.stderr }}"
        quiet: true
