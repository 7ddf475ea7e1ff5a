---
- name: Boot hosts of a Debian that has the role's batch system
  ansible.builtin.import_playbook: ../slurm/create.yml
  vars:
    wanted_debian: "{{ 'trixie' if lookup('ansible.builtin.env', 'ROLE') in ['kluster_htcondor', 'kluster_gridengine'] else '' }}"
