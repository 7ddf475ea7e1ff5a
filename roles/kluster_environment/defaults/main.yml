---
kluster_environment_state: present
kluster_environment_name: cpu
kluster_environment_python: "{{ kluster_runtime_python }}"
kluster_environment_packages: [numpy, pandas, pyarrow]
