---
# playbooks/site.yml, with a Role-only account on the test bed's Kubernetes. Starting that needs root.
platforms:
  - name: localhost
provisioner:
  playbooks:
    converge: ../../playbooks/site.yml
verifier:
  env:
    PYTHONPATH: ${MOLECULE_PROJECT_DIRECTORY}
