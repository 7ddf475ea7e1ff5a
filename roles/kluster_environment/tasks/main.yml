---
- name: Check the variables
  ansible.builtin.import_tasks: preflight.yml

- name: Provide the runtime
  ansible.builtin.include_role:
    name: kluster_runtime
  when: kluster_environment_state == 'present' and not kluster_runtime_provided

- name: Build each environment beside its earlier builds, or repair it
  kluster_venv:
    builds: "{{ kluster_environment_dir }}/.builds/{{ kluster_runtime_entry.name }}"
    python: "{{ kluster_runtime_entry.python }}"
    source: "{{ kluster_runtime_dir }}/source.tar"
    release: "{{ kluster_runtime_source_digest }}"
    requirements: "{{ kluster_runtime_entry_requirements }}"
    optional: "{{ ['kluster-runtime', 'ipykernel'] if kluster_runtime_entry.client | bool else [] }}"
    without: "{{ [] if kluster_runtime_entry.dashboard | bool else ['bokeh'] }}"
    wheelhouse: "{{ kluster_runtime_wheelhouse }}"
    uv: "{{ kluster_runtime_newest }}/bin/uv"
  vars:
    kluster_runtime_entry: "{{ __kluster_environment_entry }}"
  loop: "{{ kluster_environment_environments }}"
  loop_control:
    loop_var: __kluster_environment_given
    label: "{{ __kluster_environment_given.name }}"
  when: kluster_environment_state == 'present'

- name: Link and offer them, or remove them
  ansible.builtin.import_tasks: offer.yml
  vars:
    __kluster_environment_step: "{{ __kluster_environment_steps[kluster_environment_state] }}"
