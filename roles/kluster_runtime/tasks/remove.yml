---
- name: Remove every release
  kluster_release:
    dir: "{{ kluster_runtime_dir }}"
    state: absent

- name: Remove the source, and what earlier releases kept during an upgrade
  ansible.builtin.file:
    path: "{{ kluster_runtime_dir }}/{{ item }}"
    state: absent
  loop: [source.tar, venv.part, venv.before, venv.previous]

- name: Forget that it was provided
  ansible.builtin.set_fact:
    __kluster_runtime_installed: []
