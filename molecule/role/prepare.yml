---
# What the examples take for granted.
- name: Provide the example
  ansible.builtin.import_playbook: example.yml

- name: Give the site users and Slurm
  ansible.builtin.import_playbook: ../slurm/prepare.yml

- name: Give it the stand-ins for PBS, Flux and LSF
  ansible.builtin.import_playbook: ../batch/stand_ins.yml

- name: Give it HTCondor
  ansible.builtin.import_playbook: ../pools/htcondor.yml
  when: lookup('ansible.builtin.env', 'ROLE') == 'kluster_htcondor'

- name: Give it Grid Engine
  ansible.builtin.import_playbook: ../pools/gridengine.yml
  when: lookup('ansible.builtin.env', 'ROLE') == 'kluster_gridengine'

- name: Give it a Prometheus
  ansible.builtin.import_playbook: ../upgrade/prometheus.yml

- name: Give it the examples' group of users
  hosts: kluster_gateway
  gather_facts: false
  tasks:
    - name: Create the group
      ansible.builtin.group:
        name: hpc-users
