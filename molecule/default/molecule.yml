---
# The runtime, gateway and client roles on this host, from a playbook of their own. It needs no root.
platforms:
  - name: localhost
