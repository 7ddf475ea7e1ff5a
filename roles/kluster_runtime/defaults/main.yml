---
kluster_runtime_state: present
kluster_runtime_dir: /opt/kluster
kluster_runtime_python: "{{ __kluster_runtime_system.python }}"
kluster_runtime_dask_version: "2026.7.1"
kluster_runtime_packages: []
kluster_runtime_wheelhouse: ""
kluster_runtime_compile: true
kluster_runtime_keep_previous: true
kluster_runtime_own_variables: []
kluster_runtime_back_to: ""
