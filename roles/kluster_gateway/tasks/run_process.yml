---
- name: Hand over from an old release
  ansible.builtin.import_tasks: upgrade_hand_over.yml

- name: Start the gateway
  ansible.builtin.import_tasks: start_process.yml
