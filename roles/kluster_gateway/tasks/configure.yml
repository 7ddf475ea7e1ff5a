---
- name: Replace the config with one that the gateway has checked
  block:
    - name: Write the site config
      ansible.builtin.template:
        src: gateway.yml.j2
        dest: "{{ __kluster_gateway_config_file }}"
        group: "{{ __kluster_gateway_owner }}"
        mode: "{{ '0640' if __kluster_gateway_systemd else '0600' }}"
        validate: "{{ kluster_runtime_command | quote }} gateway check --converted --port --backend --config %s"
      notify: Restart the gateway
  rescue:
    - name: Say what is wrong with it
      ansible.builtin.fail:
        msg: >-
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg) | regex_replace('(?m)^(Error: )?(/\S+: )?', '') }}
          The old config is unchanged. These keys come from kluster_gateway_config, and the port from kluster_gateway_port.
