---
galaxy_info:
  author: The Kluster developers
  description: Builds the container images that Kluster's jobs and gateway run in
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
