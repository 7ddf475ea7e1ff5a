---
galaxy_info:
  author: The Kluster developers
  description: Points a host's users at a Kluster gateway
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
dependencies:
  - role: kluster_runtime
    when: kluster_client_state == 'present'
