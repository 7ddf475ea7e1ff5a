---
galaxy_info:
  author: The Kluster developers
  description: Adds Kluster's scrape job and alert rules to a site's Prometheus
  license: BSD-3-Clause
  min_ansible_version: "2.18"
  platforms:
    - name: Debian
    - name: EL
