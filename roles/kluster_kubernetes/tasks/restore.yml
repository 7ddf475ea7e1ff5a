---
- name: Learn what is there
  ansible.builtin.import_tasks: require_gateway.yml

- name: Give the gateway the backup
  ansible.builtin.import_tasks: restore_send.yml
  vars:
    __kluster_kubernetes_verb: restore
    __kluster_kubernetes_pods: "{{ __kluster_kubernetes_deployed }}"

- name: Restart the gateway on it
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    scale: deployment/kluster-gateway
    replicas: "{{ item }}"
    timeout: "{{ kluster_kubernetes_timeout }}"
  loop: [0, 1]

- name: Wait for the gateway
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    wait: [deployment/kluster-gateway]
    timeout: "{{ kluster_kubernetes_timeout }}"
