---
- name: Require the variables that have no default
  kluster_check:
    require:
      - that: "{{ kluster_kubernetes_namespace is string and kluster_kubernetes_namespace is match('[a-z0-9][a-z0-9-]*$') }}"
        otherwise: Set kluster_kubernetes_namespace to the name of your namespace, in quotes if it is a number.
      - that: "{{ kluster_kubernetes_image | length > 0 }}"
        otherwise: Set kluster_kubernetes_image, or have a host of the group kluster_image build and push the image named gateway.
      - that: "{{ kluster_kubernetes_service_type == 'ClusterIP' or kluster_kubernetes_host | length > 0 }}"
        otherwise: With a {{ kluster_kubernetes_service_type }}, set kluster_kubernetes_host to the name or address that users reach.
