---
- name: Require a namespace
  ansible.builtin.assert:
    that: kluster_kubernetes_namespace is string and kluster_kubernetes_namespace is match('[a-z0-9][a-z0-9-]*$')
    fail_msg: Set kluster_kubernetes_namespace to the name of your namespace, in quotes if it is a number.
    quiet: true

- name: Ask Kubernetes what it serves
  ansible.builtin.command:
    argv: "{{ __kluster_kubernetes_cli + ['api-versions'] }}"
  register: __kluster_kubernetes_apis
  changed_when: false
  failed_when: false
  check_mode: false

- name: Require an answer
  ansible.builtin.assert:
    that: __kluster_kubernetes_apis.rc == 0
    fail_msg: >-
      {{ kluster_kubernetes_kubectl }} does not work on {{ inventory_hostname }}:
      {{ __kluster_kubernetes_apis.stderr_lines | last | default(__kluster_kubernetes_apis.msg | default('')) }}.
      Check kluster_kubernetes_kubectl, kluster_kubernetes_kubeconfig and kluster_kubernetes_context.
    quiet: true
