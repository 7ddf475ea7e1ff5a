---
- name: Let Ansible's modules run
  ansible.builtin.import_tasks: bootstrap.yml

- name: Check the variables
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_runtime_dask_version is string and kluster_runtime_python is string }}"
        otherwise: >-
          kluster_runtime_dask_version ({{ kluster_runtime_dask_version }}) and kluster_runtime_python
          ({{ kluster_runtime_python }}) must be text. Quote them: unquoted, 3.10 becomes 3.1.

- name: Send Kluster's source
  kluster_source:
    dest: "{{ kluster_runtime_dir }}/source.tar"
  register: __kluster_runtime_sent

- name: Build this release, or repair it
  ansible.builtin.import_tasks: build.yml

- name: Install Python first, if it is missing
  ansible.builtin.include_tasks: "{{ item }}"
  loop: [python.yml, build.yml]
  when: __kluster_runtime_built.no_python | default(false)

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
