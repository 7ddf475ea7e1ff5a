---
# An entry for kluster_gateway_backends.
kluster_gridengine_settings:
  backend: gridengine
  command_env: "{{ __kluster_gridengine_env }}"
  defaults:
    group: "{{ __kluster_gridengine_keys | dict2items | selectattr('value') | items2dict }}"

__kluster_gridengine_keys:
  queue: "{{ kluster_gridengine_queue }}"
  account: "{{ kluster_gridengine_account }}"
  directives: "{{ __kluster_gridengine_templates | select + kluster_gridengine_directives }}"
__kluster_gridengine_templates:
  - "{{ kluster_gridengine_parallel_environment and '-pe %s {cores}' % kluster_gridengine_parallel_environment }}"
  - "{{ kluster_gridengine_memory_resource and '-l %s={memory}' % kluster_gridengine_memory_resource }}"
  - "{{ kluster_gridengine_gpu_resource and '-l %s={gpus}' % kluster_gridengine_gpu_resource }}"

__kluster_gridengine_env: "{{ __kluster_gridengine_variables | dict2items | rejectattr('value', 'in', ['', '0']) | items2dict }}"
__kluster_gridengine_variables:
  # Always given, since PBS's commands have the same names.
  PATH: "{{ [kluster_gridengine_bin_dir, '/usr/local/bin:/usr/bin:/bin'] | select | join(':') }}"
  SGE_ROOT: "{{ kluster_gridengine_root }}"
  SGE_CELL: "{{ kluster_gridengine_cell | string }}"
  SGE_QMASTER_PORT: "{{ kluster_gridengine_qmaster_port | string }}"
  SGE_EXECD_PORT: "{{ kluster_gridengine_execd_port | string }}"
