---
- name: Name the variables that lead to the namespace
  ansible.builtin.fail:
    msg: >-
      {{ ansible_failed_result.msg }}
      (The way to the namespace comes from kluster_kubernetes_namespace, kluster_kubernetes_kubectl,
      kluster_kubernetes_kubeconfig and kluster_kubernetes_context.)
