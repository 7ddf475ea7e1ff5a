---
- name: Look for the store
  ansible.builtin.stat:
    path: "{{ kluster_gateway_state_dir }}/store.sqlite"
    get_checksum: false
  register: __kluster_gateway_store

# A gateway that came up with an empty store would tell every scheduler to end.
- name: Stop the inner port's unit if the store is lost
  ansible.builtin.systemd_service:
    name: kluster-gateway.socket
    state: stopped
  when: __kluster_gateway_systemd and kluster_gateway_restore_file | expanduser is file and not __kluster_gateway_store.stat.exists

- name: Provide the state folder
  ansible.builtin.file:
    path: "{{ kluster_gateway_state_dir }}"
    state: directory
    owner: "{{ __kluster_gateway_owner }}"
    mode: "0700"
  when: kluster_gateway_restore_file | expanduser is file

- name: Give the gateway the backup
  ansible.builtin.import_tasks: restore_send.yml

- name: Start the gateway on it
  ansible.builtin.include_tasks: start.yml
  when: not ansible_check_mode
