---
- name: Ask the host that has built them, unless this run has built them here
  ansible.builtin.include_tasks: offer.yml
  vars:
    __kluster_environment_step: described
  when: __kluster_environment_spare is not defined
