---
- name: Check the variables
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_runtime_dask_version is string and kluster_runtime_python is string }}"
        otherwise: >-
          kluster_runtime_dask_version ({{ kluster_runtime_dask_version }}) and kluster_runtime_python
          ({{ kluster_runtime_python }}) must be text. Quote them: unquoted, 3.10 becomes 3.1.

- name: Look for Python 3.11 or later, with venv
  kluster_query:
    commands:
      python: "{{ __kluster_runtime_probe }}"
  register: __kluster_runtime_found

- name: Provide Python
  ansible.builtin.include_tasks: python.yml
  when: not __kluster_runtime_found.answers.python.ok
