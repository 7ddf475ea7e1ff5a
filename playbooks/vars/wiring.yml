---
# What the roles hand one another. Only playbooks name inventory groups.
__site_gateway_host: "{{ (groups.kluster_gateway | default([]) + groups.kluster_kubernetes | default([])) | first | default('') }}"
__site_gateway_role: "{{ 'kluster_gateway' if groups.kluster_gateway | default([]) else 'kluster_kubernetes' }}"
__site_environment_hosts: "{{ groups.kluster_environment | default([]) }}"
__site_needs_description: "{{ __site_gateway_host | length > 0 and not hostvars[__site_gateway_host].kluster_gateway_url | default('') }}"

# A backend's role is one whose ROLE_settings names a backend. The last in the play is the default.
__site_own_roles: "{{ ansible_play_role_names | map('split', '.') | map('last') | unique | select('in', group_names) }}"
kluster_gateway_backends: >-
  {{ query('ansible.builtin.vars', *(__site_own_roles | product(['_settings']) | map('join')), default={}) | selectattr('backend', 'defined') }}
kluster_gateway_layers: "{{ [kluster_image_settings | default({})] + ([kluster_environment_settings] if __site_environment_hosts else []) }}"
kluster_kubernetes_layers: ["{{ kluster_image_settings | default({}) }}"]

kluster_gateway_runs_on: "{{ inventory_hostname if 'kluster_gateway' in group_names else __site_gateway_host }}"
kluster_kubernetes_runs_on: "{{ inventory_hostname if 'kluster_kubernetes' in group_names else __site_gateway_host }}"
kluster_environment_built_on: "{{ __site_environment_hosts | first | default(inventory_hostname) }}"
# One gateway cannot tell what another's clusters use.
kluster_environment_gateway_host: "{{ groups.kluster_gateway | first if groups.kluster_gateway | default([]) | length == 1 else '' }}"
kluster_client_gateway_host: "{{ __site_gateway_host }}"
kluster_monitoring_gateway_host: "{{ __site_gateway_host }}"
