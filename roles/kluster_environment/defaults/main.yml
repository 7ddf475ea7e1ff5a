---
kluster_environment_state: present
kluster_environment_name: cpu
kluster_environment_environments:
  - name: "{{ kluster_environment_name }}"
kluster_environment_default: "{{ __kluster_environment_names | first | default('') }}"
kluster_environment_scheduler: ""
kluster_environment_python: "{{ kluster_runtime_python }}"
kluster_environment_packages: [numpy, pandas, pyarrow]
kluster_environment_built_on: "{{ inventory_hostname }}"
kluster_environment_gateway_host: ""
kluster_environment_grace_days: 7
kluster_environment_exclusive: false
