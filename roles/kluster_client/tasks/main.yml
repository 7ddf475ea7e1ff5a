---
- name: Provide the runtime
  ansible.builtin.include_role:
    name: kluster_runtime
  when: kluster_client_state == 'present' and not kluster_runtime_provided

- name: Configure the client
  ansible.builtin.import_tasks: configure.yml
  when: kluster_client_state == 'present'

- name: Save a login
  ansible.builtin.include_tasks: login.yml
  when: kluster_client_state == 'present' and kluster_client_token | length > 0

- name: Remove the client
  ansible.builtin.include_tasks: remove.yml
  when: kluster_client_state == 'absent'
