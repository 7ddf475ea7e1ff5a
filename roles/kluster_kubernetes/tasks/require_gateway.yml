---
- name: Learn what is there
  ansible.builtin.import_tasks: read.yml

- name: Require a gateway
  ansible.builtin.assert:
    that: __kluster_kubernetes_deployed_image | length > 0
    fail_msg: The namespace {{ __kluster_kubernetes_target.namespace }} has no gateway. Roll one out with playbooks/site.yml.
    quiet: true
