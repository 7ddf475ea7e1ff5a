---
- name: Put the earlier release back, with its config, units and launcher
  kluster_upgrade:
    step: undo
    runtime_dir: "{{ kluster_runtime_dir }}"
    config_dir: "{{ kluster_gateway_config_dir }}"
    state_dir: "{{ kluster_gateway_state_dir }}"
    old_store: "{{ __kluster_gateway_old_store | default('if_needed' if kluster_gateway_force | bool else 'never') }}"
  register: __kluster_gateway_undone

- name: Note what has to restart
  ansible.builtin.import_tasks: notify.yml
  vars:
    __kluster_gateway_changed: "{{ __kluster_gateway_undone.paths }}"

- name: Start the earlier release
  ansible.builtin.import_tasks: start.yml

- name: Forget what the later one has published
  ansible.builtin.set_fact:
    kluster_gateway_url: ""
