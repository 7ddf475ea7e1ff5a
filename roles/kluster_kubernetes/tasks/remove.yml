---
- name: Delete the gateway, and then what owns its clusters
  ansible.builtin.include_tasks: delete.yml
  vars:
    __kluster_kubernetes_unwanted: "{{ __kluster_kubernetes_batch }}"
  loop:
    - [deployment/kluster-gateway, deployment/kluster-proxy, ingress/kluster, service/kluster, service/kluster-gateway]
    - >-
      {{ ['secret/kluster-gateway', 'secret/kluster-proxy']
         + ([] if kluster_kubernetes_service_account
            else ['rolebinding/kluster-gateway', 'role/kluster-gateway', 'serviceaccount/kluster-gateway'])
         + (['persistentvolumeclaim/kluster-state'] if kluster_kubernetes_purge | bool else []) }}
  loop_control:
    loop_var: __kluster_kubernetes_batch
