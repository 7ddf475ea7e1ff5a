---
- name: Give each host a user
  ansible.builtin.import_playbook: user.yml

- name: Give each host a batch system
  ansible.builtin.import_playbook: stand_ins.yml
