---
- name: Learn what is there
  block:
    - name: Read the namespace
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        get:
          - service/kluster
          - service/kluster-gateway
          - deployment/kluster-gateway
          - deployment/kluster-proxy
          - secret/kluster-gateway
          - secret/kluster-proxy
          - secret/kluster-previous
          - persistentvolumeclaim/kluster-state
      register: __kluster_kubernetes_found
      no_log: true
  rescue:
    - name: Say why it cannot be read
      ansible.builtin.import_tasks: no_access.yml
