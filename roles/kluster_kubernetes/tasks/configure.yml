---
- name: Provide what the rest depends on
  block:
    - name: Create the Services and the Role
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'first.yml.j2') }}"
  rescue:
    - name: Say why they cannot be created
      ansible.builtin.import_tasks: no_access.yml

- name: Learn the Services' addresses, and the keys that are there
  ansible.builtin.import_tasks: read.yml

- name: Make the files of the gateway and the proxy
  block:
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
      # 2: Kluster is not installed yet.
      failed_when: __kluster_kubernetes_made.rc not in ([0, 2] if ansible_check_mode else [0])
      check_mode: false
      no_log: true
  rescue:
    - name: Say what is wrong with it
      ansible.builtin.fail:
        msg: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) | regex_replace('^Error: ', '') }}
          The old config is unchanged. These keys come from kluster_kubernetes_config.
