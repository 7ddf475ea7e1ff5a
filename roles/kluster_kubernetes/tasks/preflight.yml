---
- name: Require the variables that have no default
  ansible.builtin.assert:
    that: __kluster_kubernetes_missing | length == 0
    fail_msg: "{{ __kluster_kubernetes_missing | join(' ') }}"
    quiet: true
  vars:
    __kluster_kubernetes_missing: "{{ __kluster_kubernetes_required | rejectattr('given') | map(attribute='remedy') }}"
    __kluster_kubernetes_required:
      - given: "{{ kluster_kubernetes_namespace is string and kluster_kubernetes_namespace is match('[a-z0-9][a-z0-9-]*$') }}"
        remedy: Set kluster_kubernetes_namespace to the name of your namespace, in quotes if it is a number.
      - given: "{{ kluster_kubernetes_image | length > 0 }}"
        remedy: Set kluster_kubernetes_image, or have a host of the group kluster_image build and push the image named gateway.
      - given: "{{ kluster_kubernetes_service_type == 'ClusterIP' or kluster_kubernetes_host | length > 0 }}"
        remedy: With a {{ kluster_kubernetes_service_type }}, set kluster_kubernetes_host to the name or address that users reach.
