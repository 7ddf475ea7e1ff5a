---
- name: Learn what is there
  ansible.builtin.import_tasks: read.yml

- name: Delete the gateway, which would start pods again
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    delete: [deployment/kluster-gateway, deployment/kluster-proxy, ingress/kluster, service/kluster, service/kluster-gateway]
    # An account that may not touch Ingresses has made none.
    ignore_forbidden: [ingress/kluster]
    timeout: "{{ kluster_kubernetes_timeout }}"

- name: Delete the rest, and with the Secret kluster-gateway every cluster
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    delete: >-
      {{ ['secret/kluster-gateway', 'secret/kluster-proxy', 'secret/kluster-previous']
         + ['pod/kluster-store', 'pod/kluster-verify', 'secret/kluster-verify']
         + ([] if kluster_kubernetes_service_account
            else ['rolebinding/kluster-gateway', 'role/kluster-gateway', 'serviceaccount/kluster-gateway'])
         + (['persistentvolumeclaim/kluster-state'] if kluster_kubernetes_purge | bool else []) }}
    timeout: "{{ kluster_kubernetes_timeout }}"
