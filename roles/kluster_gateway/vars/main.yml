---
__kluster_gateway_loopback: [127.0.0.1, localhost]
__kluster_gateway_systemd: "{{ kluster_gateway_service == 'systemd' }}"
__kluster_gateway_owner: "{{ kluster_gateway_user if __kluster_gateway_systemd else omit }}"
__kluster_gateway_config_file: "{{ kluster_gateway_config_dir }}/gateway.yml"
__kluster_gateway_cert_file: "{{ kluster_gateway_config_dir }}/gateway.crt"
__kluster_gateway_key_file: "{{ kluster_gateway_config_dir }}/gateway.key"
__kluster_gateway_sudoers: /etc/sudoers.d/kluster
__kluster_gateway_units: [kluster-proxy.service, kluster-gateway.socket, kluster-gateway.service]
# A first run can fail after a handler is notified and before the units are written.
__kluster_gateway_has_units: >-
  {{ __kluster_gateway_systemd
     and (__kluster_gateway_service_written is defined
          or 'LoadState=not-found' not in __kluster_gateway_found.answers.socket.stdout | default('')) }}
__kluster_gateway_url: "{{ 'https' if kluster_gateway_tls | bool else 'http' }}://{{ kluster_gateway_host }}:{{ kluster_gateway_port }}"

__kluster_gateway_base:
  listen: "{{ kluster_gateway_bind }}:{{ kluster_gateway_port }}"
  public_url: "{{ __kluster_gateway_url }}"
  state_dir: "{{ kluster_gateway_state_dir }}"
  backend: local
  run_as: self
__kluster_gateway_with_tls:
  tls:
    cert_file: "{{ __kluster_gateway_cert_file }}"
    key_file: "{{ __kluster_gateway_key_file }}"
__kluster_gateway_with_sudo:
  run_as: sudo
  sudo:
    group: "{{ kluster_gateway_user_group }}"
    launcher: "{{ kluster_gateway_launcher }}"
__kluster_gateway_with_el8:
  sudo:
    python: "{{ kluster_runtime_system_python }}"
# The default backend's settings stand at the top of the config, and the others' under `backends`.
__kluster_gateway_default: "{{ kluster_gateway_config.backend | default((kluster_gateway_backends | last).backend) }}"
__kluster_gateway_others: "{{ kluster_gateway_backends | rejectattr('backend', 'eq', __kluster_gateway_default) }}"
__kluster_gateway_with_backends: >-
  {{ kluster_gateway_backends | selectattr('backend', 'eq', __kluster_gateway_default) | list + [{'backends': dict(
       __kluster_gateway_others | map(attribute='backend')
       | zip(__kluster_gateway_others | map('dict2items') | map('rejectattr', 'key', 'eq', 'backend') | map('items2dict')))}] }}
__kluster_gateway_site: >-
  {{ __kluster_gateway_base | combine(
       __kluster_gateway_with_tls if kluster_gateway_tls | bool else {},
       __kluster_gateway_with_sudo if kluster_gateway_user_group else {},
       __kluster_gateway_with_el8 if kluster_gateway_user_group and kluster_runtime_on_el8 else {},
       __kluster_gateway_with_backends if kluster_gateway_backends | length > 1 else kluster_gateway_backends,
       kluster_gateway_layers, kluster_gateway_config, recursive=true) }}
# A list in a later layer replaces the earlier one.
__kluster_gateway_kept_directives: >-
  {{ ([__kluster_gateway_site] + (__kluster_gateway_site.backends | default({}, true)).values() | select | list)
     | map(attribute='defaults.group.directives', default=[]) | flatten }}
__kluster_gateway_lost_directives: >-
  {{ kluster_gateway_backends | map(attribute='defaults.group.directives', default=[]) | flatten
     | reject('in', __kluster_gateway_kept_directives) }}

__kluster_gateway_logs: "{{ 'journalctl -u kluster-gateway' if __kluster_gateway_systemd else kluster_gateway_state_dir ~ '/gateway.log' }}"

__kluster_gateway_upgrading: "{{ not ansible_check_mode and __kluster_gateway_upgrade.upgrading | default(false) }}"
__kluster_gateway_on_trial: "{{ __kluster_gateway_upgrading or __kluster_gateway_upgrade.on_trial | default(false) }}"

# What a service runs with, beside its config. An upgrade keeps these, to put them back.
__kluster_gateway_service_files: >-
  {{ __kluster_gateway_units | map('regex_replace', '^', '/etc/systemd/system/') + [kluster_gateway_launcher, __kluster_gateway_sudoers] }}
# The handlers for a file that has changed, by its name.
__kluster_gateway_handlers:
  kluster-gateway.socket: [Close the inner port, Restart the gateway]
  kluster-gateway.service: [Restart the gateway]
  kluster-proxy.service: [Restart the proxy]
  gateway.yml: [Restart the gateway]
  venv: [Restart the gateway]
# With these, `kluster` on this host finds the gateway.
__kluster_gateway_admin_files:
  - path: "{{ kluster_gateway_bin_dir and kluster_gateway_bin_dir ~ '/kluster' }}"
    state: link
    content: "{{ kluster_runtime_command }}"
  - path: "{{ kluster_gateway_dask_config_dir and kluster_gateway_dask_config_dir ~ '/kluster-gateway.yaml' }}"
    content: |
      # Written by the kluster_gateway role.
      kluster:
        gateway: {{ __kluster_gateway_site.public_url | to_json }}
        ca-file: {{ (__kluster_gateway_cert_file if kluster_gateway_tls | bool else none) | to_json }}
        site-config: {{ __kluster_gateway_config_file | to_json }}

# The Python of each environment in __kluster_gateway_served, the default first. Images are left out.
__kluster_gateway_offers: >-
  {{ __kluster_gateway_served.environments | default({}, true) | dict2items
     | selectattr('value.python', 'defined') | rejectattr('value.image', 'defined') }}
__kluster_gateway_ordered: >-
  {{ __kluster_gateway_offers | selectattr('key', 'eq', __kluster_gateway_served.defaults.environment | default('')) + __kluster_gateway_offers }}
__kluster_gateway_pythons: "{{ dict(__kluster_gateway_ordered | map(attribute='key') | zip(__kluster_gateway_ordered | map(attribute='value.python'))) }}"

# For tasks that another host's play delegates to the gateway's.
__kluster_gateway_there:
  config_dir: "{{ hostvars[kluster_gateway_runs_on].kluster_gateway_config_dir | default(kluster_gateway_config_dir) }}"
  cli: ["{{ hostvars[kluster_gateway_runs_on].kluster_runtime_dir | default(kluster_runtime_dir) }}/venv/bin/kluster", gateway]

# Followed by a subcommand, such as [check].
__kluster_gateway_cli: ["{{ kluster_runtime_command }}", gateway]
__kluster_gateway_new_cli: ["{{ kluster_runtime_newest }}/bin/kluster", gateway]
__kluster_gateway_env:
  KLUSTER_CONFIG: "{{ __kluster_gateway_config_file }}"
