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
  # For its variables. tasks/main.yml runs it, unless this run has done so.
  - role: kluster_runtime
    when: false
