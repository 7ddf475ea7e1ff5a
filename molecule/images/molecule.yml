---
# Images and environments of every flavour, and a gateway that offers them, on this host. It needs root.
platforms:
  - name: localhost
provisioner:
  playbooks:
    converge: ../../playbooks/site.yml
  env:
    # The host's own images stay out of reach.
    CONTAINERS_STORAGE_CONF: ${MOLECULE_EPHEMERAL_DIRECTORY}/site/storage.conf
