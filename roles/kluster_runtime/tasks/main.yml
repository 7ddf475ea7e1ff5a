---
- name: Learn the host's system and account
  ansible.builtin.setup:
    gather_subset: [min]
  when: ansible_facts.os_family is not defined

- name: Check the host
  ansible.builtin.include_tasks: preflight.yml
  when: kluster_runtime_state == 'present'

- name: Install the runtime
  ansible.builtin.include_tasks: install.yml
  when: kluster_runtime_state == 'present'

- name: Remove the runtime
  ansible.builtin.file:
    path: "{{ kluster_runtime_dir }}/{{ item }}"
    state: absent
  loop: [venv, venv.part, venv.before, venv.previous, source.tar]
  when: kluster_runtime_state == 'absent'
