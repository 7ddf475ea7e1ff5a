---
__kluster_client_config_file: "{{ kluster_client_config_dir }}/kluster.yaml"
__kluster_client_ca_file: "{{ kluster_client_config_dir }}/kluster-ca.pem"
__kluster_client_config:
  gateway: "{{ kluster_client_gateway_url }}"
  ca-file: "{{ __kluster_client_ca_file if kluster_client_ca else none }}"
  proxy-address: "{{ kluster_client_proxy_address or none }}"
  retention: "{{ kluster_client_retention or none }}"
__kluster_client_panel:
  factory:
    module: kluster_runtime.extras.jupyterlab.site
    class: sites_cluster
    # Not as args or kwargs, which Dask would also hand to a class that a user has chosen.
    spec: "{{ kluster_client_jupyterlab_spec }}"
# The command reads the config just written, and no token but the saved one.
__kluster_client_env:
  DASK_CONFIG: "{{ kluster_client_config_dir }}"
  KLUSTER_TOKEN: ""

__kluster_client_mark: Written by the kluster_client role.
__kluster_client_files:
  - path: "{{ __kluster_client_config_file }}"
    content: |
      # {{ __kluster_client_mark }}
      {{ {'kluster': __kluster_client_config} | to_nice_yaml(indent=2) }}
  # Dask reads a folder's files in the order of their names, and the last one wins.
  - path: "{{ kluster_client_config_dir }}/00-kluster-jupyterlab.yaml"
    state: "{{ 'file' if kluster_client_jupyterlab | bool else 'absent' }}"
    content: |
      # {{ __kluster_client_mark }}
      {{ {'labextension': __kluster_client_panel} | to_nice_yaml(indent=2, sort_keys=false) }}
  - path: "{{ __kluster_client_ca_file }}"
    state: "{{ 'file' if kluster_client_ca else 'absent' }}"
    content: "{{ kluster_client_ca }}"
  - path: "{{ kluster_client_bin_dir and kluster_client_bin_dir ~ '/kluster' }}"
    state: link
    content: "{{ kluster_runtime_command }}"

# Arguments are validated before the role has gathered its facts.
__kluster_client_is_root: "{{ ansible_facts.user_uid | default(0) == 0 }}"
__kluster_client_share: "{{ '/usr/local/share' if __kluster_client_is_root else '~/.local/share' }}"
# Debian's Lmod, Debian's Environment Modules, and both on the RHEL family.
__kluster_client_module_dirs: >-
  {{ ['/etc/lmod/modules', '/etc/environment-modules/modules', '/etc/modulefiles'] if __kluster_client_is_root else [] }}
__kluster_client_module_dir: >-
  {{ kluster_client_module_dir
     or __kluster_client_module_dirs | select('in', __kluster_client_found) | first | default(__kluster_client_share ~ '/modulefiles') }}
__kluster_client_patterns: >-
  {{ (([kluster_client_module_dir] | select + __kluster_client_module_dirs + [__kluster_client_share ~ '/modulefiles'])
      | product(['/kluster/*', '/kluster/.version']) | map('join')) + [kluster_client_kernel_dir ~ '/kluster-*/kernel.json'] }}

__kluster_client_programs: >-
  {{ kluster_client_pythons.values() | map('dirname') | product(['', '/kluster', '/jupyter-kernel']) | map('join') }}
__kluster_client_found: "{{ __kluster_client_asked.answers.paths.stdout.splitlines() }}"
__kluster_client_unseen: >-
  {{ kluster_client_pythons.values() | map('dirname') | select('search', '/[.]builds/') | reject('in', __kluster_client_found) }}
