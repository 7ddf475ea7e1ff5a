---
# Each role with no other, as from someone else's playbook.
- name: Check HTCondor
  hosts: kluster_htcondor
  gather_facts: false
  tags: [htcondor]
  roles: [kluster_htcondor]

- name: Check Grid Engine
  hosts: kluster_gridengine
  gather_facts: false
  tags: [gridengine]
  roles: [kluster_gridengine]

- name: Check LSF
  hosts: kluster_lsf
  gather_facts: false
  tags: [lsf]
  roles: [kluster_lsf]
