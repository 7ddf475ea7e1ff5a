---
- name: Replace the config with one that the gateway has checked
  block:
    - name: Write the site config
      ansible.builtin.template:
        src: gateway.yml.j2
        dest: "{{ __kluster_gateway_config_file }}"
        group: "{{ __kluster_gateway_owner }}"
        mode: "{{ '0640' if __kluster_gateway_systemd else '0600' }}"
        validate: "{{ __kluster_gateway_new_cli | map('quote') | join(' ') }} check --converted --port --backend --config %s"
      register: __kluster_gateway_written
      notify: Restart the gateway
  rescue:
    - name: Say what is wrong with it
      ansible.builtin.fail:
        msg: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg) | regex_replace('(?m)^(Error: )?(/\S+: )?', '') }}
          The old config is unchanged. These keys come from kluster_gateway_config, and the port from kluster_gateway_port.

# Ansible shows nothing of a check that passes.
- name: Show the gateway's warnings about a new config
  when: __kluster_gateway_written is changed and not ansible_check_mode
  block:
    - name: Ask for them
      kluster_query:
        commands:
          check: "{{ __kluster_gateway_new_cli + ['check', '--backend', '--config', __kluster_gateway_config_file] }}"
      register: __kluster_gateway_checked

    - name: Show them
      kluster_check:
        warn: "{{ __kluster_gateway_checked.answers.check.stderr | regex_findall('(?m)^Warning: (.*)') }}"
