---
- name: Look for the store
  ansible.builtin.stat:
    path: "{{ kluster_gateway_state_dir }}/store.sqlite"
    get_checksum: false
  register: __kluster_gateway_store

- name: Give the gateway the backup
  ansible.builtin.include_tasks: restore_send.yml
  when: not __kluster_gateway_store.stat.exists
