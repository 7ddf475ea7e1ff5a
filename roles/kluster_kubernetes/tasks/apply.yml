---
- name: Compare the namespace with {{ __kluster_kubernetes_template }}
  ansible.builtin.command:
    argv: "{{ __kluster_kubernetes_cli + ['diff'] + __kluster_kubernetes_from_input }}"
    stdin: "{{ lookup('ansible.builtin.template', __kluster_kubernetes_template) }}"
  register: __kluster_kubernetes_compared
  changed_when: __kluster_kubernetes_compared.rc == 1
  # kubectl's own failures are 2, but for a few that print no difference.
  failed_when: __kluster_kubernetes_compared.rc != (1 if __kluster_kubernetes_compared.stdout else 0)
  check_mode: false

- name: Apply {{ __kluster_kubernetes_template }}
  ansible.builtin.command:
    argv: "{{ __kluster_kubernetes_cli + ['apply'] + __kluster_kubernetes_from_input }}"
    stdin: "{{ lookup('ansible.builtin.template', __kluster_kubernetes_template) }}"
  changed_when: true
  when: __kluster_kubernetes_compared.rc == 1
