---
- name: Build this release, or repair it
  kluster_venv:
    builds: "{{ kluster_runtime_dir }}/releases"
    link: "{{ kluster_runtime_dir }}/venv"
    python: "{{ kluster_runtime_python }}"
    source: "{{ kluster_runtime_dir }}/source.tar"
    release: "{{ __kluster_runtime_release }}"
    requirements: "{{ ['kluster-runtime'] + kluster_runtime_dask_pins + kluster_runtime_packages }}"
    wheelhouse: "{{ kluster_runtime_wheelhouse }}"
    compile: "{{ kluster_runtime_compile }}"
  register: __kluster_runtime_built
  failed_when: __kluster_runtime_built is failed and not __kluster_runtime_built.no_python | default(false)
