---
# A layer for kluster_gateway_layers.
kluster_environment_settings:
  environments: "{{ {kluster_environment_name: {'python': __kluster_environment_path ~ '/bin/python'} } }}"
  defaults:
    environment: "{{ kluster_environment_name }}"

__kluster_environment_path: "{{ kluster_environment_dir }}/{{ kluster_environment_name }}"
__kluster_environment_requirements: "{{ kluster_runtime_dask_pins + ['bokeh>=3.1'] + kluster_environment_packages }}"
