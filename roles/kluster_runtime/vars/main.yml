---
# What other roles may use.
kluster_runtime_command: "{{ kluster_runtime_dir }}/venv/bin/kluster"
kluster_runtime_pip_options: >-
  {{ ['--disable-pip-version-check']
     + (['--no-index', '--find-links', kluster_runtime_wheelhouse] if kluster_runtime_wheelhouse else []) }}
kluster_runtime_dask_pins:
  - dask=={{ kluster_runtime_dask_version }}
  - distributed=={{ kluster_runtime_dask_version }}

__kluster_runtime_systems:
  Debian: {python: /usr/bin/python3, packages: [python3, python3-venv]}
  RedHat: {python: /usr/bin/python3.12, packages: [python3.12, python3.12-pip]}
# Arguments are validated before the role has gathered its facts.
__kluster_runtime_system: >-
  {{ __kluster_runtime_systems[ansible_facts.os_family | default('')] | default({'python': 'python3', 'packages': []}) }}
__kluster_runtime_probe:
  - "{{ kluster_runtime_python }}"
  - -c
  - import ensurepip, tomllib, venv
