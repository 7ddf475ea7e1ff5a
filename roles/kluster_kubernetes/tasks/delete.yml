---
- name: Delete {{ __kluster_kubernetes_unwanted | join(', ') }}
  ansible.builtin.command:
    argv: >-
      {{ __kluster_kubernetes_cli + (['get'] if ansible_check_mode else ['delete', '--cascade=foreground'])
         + __kluster_kubernetes_unwanted + ['--ignore-not-found', '--output=name'] }}
  register: __kluster_kubernetes_deleted
  changed_when: __kluster_kubernetes_deleted.stdout | length > 0
  # An account that may not touch Ingresses has made none.
  failed_when: >-
    __kluster_kubernetes_deleted.rc != 0
    and __kluster_kubernetes_deleted.stderr_lines | reject('search', 'Forbidden.*"ingresses"') | length > 0
  check_mode: false
