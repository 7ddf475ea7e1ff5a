---
# What other roles may use.
kluster_runtime_command: "{{ kluster_runtime_dir }}/venv/bin/kluster"
# On a gateway's host, the link `venv` leads to this release only once the gateway has moved to it.
kluster_runtime_newest: "{{ kluster_runtime_dir }}/releases/newest"
kluster_runtime_previous: "{{ kluster_runtime_dir }}/releases/previous"
# Whether this run has installed it already. A role that needs it includes this one otherwise.
kluster_runtime_provided: "{{ __kluster_runtime_installed | default([]) == __kluster_runtime_wanted }}"
# There /usr/bin/python3 is 3.6. Only it has dnf's bindings, so Ansible's package modules cannot run.
kluster_runtime_on_el8: >-
  {{ ansible_facts.os_family | default('') == 'RedHat' and ansible_facts.distribution_major_version | default('') == '8' }}
kluster_runtime_system_python: "{{ __kluster_runtime_system.python }}"
kluster_runtime_pip_options: >-
  {{ ['--disable-pip-version-check']
     + (['--no-index', '--find-links', kluster_runtime_wheelhouse] if kluster_runtime_wheelhouse else []) }}
kluster_runtime_dask_pins:
  - dask=={{ kluster_runtime_dask_version }}
  - distributed=={{ kluster_runtime_dask_version }}
# The flavours of environments and images. An entry of either role's list overrides these keys.
kluster_runtime_flavours:
  cpu: {}
  # Bokeh would bring NumPy.
  scheduler: {dashboard: false, packages: []}
  # [ctk] brings CUDA's libraries as wheels, so that a node needs only the driver.
  cuda: {gpu_vendor: nvidia, gpu_packages: ["cupy-cuda12x[ctk]"]}
  # This wheel brings no runtime: the node or the base image has ROCm 7.
  rocm: {gpu_vendor: amd, gpu_packages: [cupy-rocm-7-0]}
# The rest describe kluster_runtime_entry, which is such an entry with every key filled in.
kluster_runtime_entry_defaults:
  dask: "{{ kluster_runtime_dask_version }}"
  dashboard: true
  gpu_packages: []
  setup: []
# Users' own environments are built with that uv.
kluster_runtime_entry_requirements: >-
  {{ ['dask' ~ ('[diagnostics]' if kluster_runtime_entry.dashboard | bool else '') ~ '==' ~ kluster_runtime_entry.dask,
      'distributed==' ~ kluster_runtime_entry.dask, 'uv>=0.12']
     + kluster_runtime_entry.gpu_packages + kluster_runtime_entry.packages }}
# Validation lets text pass for a list, and a number for text.
kluster_runtime_entry_mistyped: >-
  {{ (kluster_runtime_entry | dict2items | selectattr('key', 'in', ['packages', 'gpu_packages', 'setup', 'prepare'])
      | rejectattr('value', 'in', kluster_runtime_entry.values() | select('sequence') | reject('string') | list)
      + kluster_runtime_entry | dict2items | selectattr('key', 'in', ['dask', 'python', 'python_version', 'base'])
        | rejectattr('value', 'string'))
     | map(attribute='key') }}

__kluster_runtime_wanted:
  - "{{ kluster_runtime_dir }}"
  - "{{ kluster_runtime_python }}"
  - "{{ kluster_runtime_dask_version }}"
  - "{{ kluster_runtime_packages }}"
  - "{{ ansible_check_mode }}"
# Services restart when it changes. Its first half is the same on hosts that have other packages.
__kluster_runtime_release: >-
  {{ ([__kluster_runtime_sent.digest, kluster_runtime_dask_pins] | to_json | hash('sha1'))[:20]
     ~ (kluster_runtime_packages | to_json | hash('sha1'))[:20] }}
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
