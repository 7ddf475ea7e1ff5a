---
- name: Check the variables
  ansible.builtin.import_tasks: preflight.yml

- name: Build each environment
  ansible.builtin.include_tasks: build.yml
  loop: "{{ kluster_environment_environments }}"
  loop_control: &each
    loop_var: __kluster_environment_given
    label: "{{ __kluster_environment_given.name }}"
  when: kluster_environment_state == 'present'

- name: Offer them
  ansible.builtin.import_tasks: describe.yml
  when: kluster_environment_state != 'absent'

- name: Remove the environments
  ansible.builtin.file:
    path: "{{ __kluster_environment_path }}"
    state: absent
  loop: "{{ kluster_environment_environments }}"
  loop_control: *each
  when: kluster_environment_state == 'absent'
