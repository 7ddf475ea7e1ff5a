---
# An entry for kluster_gateway_backends.
kluster_lsf_settings:
  backend: lsf
  command_env: "{{ __kluster_lsf_env }}"
  defaults:
    group: "{{ __kluster_lsf_keys | dict2items | selectattr('value') | items2dict }}"

__kluster_lsf_keys:
  queue: "{{ kluster_lsf_queue }}"
  account: "{{ kluster_lsf_account }}"
  directives: "{{ kluster_lsf_directives }}"
__kluster_lsf_env: "{{ __kluster_lsf_variables | dict2items | selectattr('value') | items2dict }}"
__kluster_lsf_variables:
  PATH: "{{ [kluster_lsf_bin_dir, '/usr/local/bin:/usr/bin:/bin'] | select | join(':') }}"
  LSF_ENVDIR: "{{ kluster_lsf_env_dir }}"
  LSF_BINDIR: "{{ kluster_lsf_bin_dir }}"
  LSF_SERVERDIR: "{{ kluster_lsf_server_dir }}"
  LSF_LIBDIR: "{{ kluster_lsf_lib_dir }}"
  LSB_NTRIES: "1" # Otherwise a command retries without end while LSF is down.
