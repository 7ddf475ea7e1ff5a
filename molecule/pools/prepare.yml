---
# Her home is on the gateways' own disks, and HTCondor's execute node has neither it nor her account.
- name: Give each site a user
  ansible.builtin.import_playbook: ../batch/user.yml

- name: Give one site HTCondor
  ansible.builtin.import_playbook: htcondor.yml

- name: Give the other Grid Engine
  ansible.builtin.import_playbook: gridengine.yml

- name: Give it the stand-in for LSF too
  ansible.builtin.import_playbook: ../batch/stand_ins.yml
