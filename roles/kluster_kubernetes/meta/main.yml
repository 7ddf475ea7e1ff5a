---
galaxy_info:
  author: The Kluster developers
  description: Runs Kluster's gateway in a Kubernetes namespace
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
dependencies:
  # Only for its variables.
  - role: kluster_runtime
    when: false
