---
- name: Refuse a name that is not one folder
  ansible.builtin.assert:
    that: kluster_environment_name is string and kluster_environment_name is match('\w[\w.-]*$')
    fail_msg: kluster_environment_name must be text of letters, digits and _ . - such as "cpu".
    quiet: true

- name: Build the environment
  ansible.builtin.include_tasks: build.yml
  when: kluster_environment_state == 'present'

- name: Remove the environment
  ansible.builtin.file:
    path: "{{ __kluster_environment_path }}"
    state: absent
  when: kluster_environment_state == 'absent'
