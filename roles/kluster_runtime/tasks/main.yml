---
- name: Install the runtime, or remove it
  ansible.builtin.include_tasks:
    file: "{{ 'install' if kluster_runtime_state == 'present' else 'remove' }}.yml"
