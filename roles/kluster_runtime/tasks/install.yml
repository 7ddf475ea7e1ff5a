---
- name: Let Ansible's modules run
  ansible.builtin.import_tasks: bootstrap.yml

- name: Check the variables and the host
  ansible.builtin.import_tasks: preflight.yml

- name: Send Kluster's source
  kluster_source:
    dest: "{{ kluster_runtime_dir }}/source.tar"
  register: __kluster_runtime_sent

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

- name: Switch to it, unless that is left to a gateway's role
  kluster_release:
    dir: "{{ kluster_runtime_dir }}"
    state: newest
    keep_previous: "{{ kluster_runtime_keep_previous }}"
  when: not __kluster_runtime_built.in_use

- name: Tell the other roles
  ansible.builtin.set_fact:
    kluster_runtime_source_digest: "{{ __kluster_runtime_sent.digest }}"
    kluster_runtime_release: "{{ __kluster_runtime_release }}"
    kluster_runtime_ready: "{{ __kluster_runtime_built.ready }}"
    __kluster_runtime_installed: "{{ __kluster_runtime_wanted }}"
