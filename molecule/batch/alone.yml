---
# Each role with no other, as from someone else's playbook.
- name: Check PBS
  hosts: kluster_pbs
  gather_facts: false
  roles: [kluster_pbs]

- name: Check Flux
  hosts: kluster_flux
  gather_facts: false
  roles: [kluster_flux]
