---
- name: Read the Services
  ansible.builtin.command:
    argv: >-
      {{ __kluster_kubernetes_cli + ['get', 'service/kluster', 'service/kluster-gateway', '--ignore-not-found']
         + ['--no-headers', '--output=custom-columns=NAME:.metadata.name,ADDRESS:.spec.clusterIP'] }}
  register: __kluster_kubernetes_services
  changed_when: false
  check_mode: false
