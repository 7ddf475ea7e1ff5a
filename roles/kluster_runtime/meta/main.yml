---
galaxy_info:
  author: The Kluster developers
  description: Installs the kluster command and library in a virtual environment
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
