---
# A play for each role, and none for the runtime: each must bring what it needs.
- name: Run a gateway
  hosts: all
  gather_facts: false
  roles: [kluster_gateway]

- name: Point this account at it
  hosts: all
  gather_facts: false
  environment:
    XDG_CONFIG_HOME: "{{ site }}/user"
  roles: [kluster_client]
