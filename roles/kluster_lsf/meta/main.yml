---
galaxy_info:
  author: The Kluster developers
  description: Points Kluster's gateway at the site's LSF, and checks it
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
