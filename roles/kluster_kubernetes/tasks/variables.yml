---
- name: Require the gateway's image
  ansible.builtin.assert:
    that: kluster_kubernetes_image | length > 0
    fail_msg: Set kluster_kubernetes_image, or have a host of the group kluster_image build and push the image named gateway.
    quiet: true

- name: Require the name that users reach
  ansible.builtin.assert:
    that: kluster_kubernetes_service_type == 'ClusterIP' or kluster_kubernetes_host | length > 0
    fail_msg: With a {{ kluster_kubernetes_service_type }}, set kluster_kubernetes_host to the name or address that users reach.
    quiet: true
