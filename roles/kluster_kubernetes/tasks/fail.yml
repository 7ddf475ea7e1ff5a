---
- name: Note what failed
  ansible.builtin.set_fact:
    __kluster_kubernetes_failure: >-
      {{ [ansible_failed_result.stdout | default(''), ansible_failed_result.msg | default('See the failed task above.')]
         | select | join(__kluster_kubernetes_newline) }}
  vars:
    __kluster_kubernetes_newline: "\n"

- name: Undo this run's upgrade
  ansible.builtin.include_tasks: undo.yml
  when: __kluster_kubernetes_release_failed and __kluster_kubernetes_way_back | default({}) | length > 0 and not ansible_check_mode

- name: Say what failed
  ansible.builtin.fail:
    msg: "{{ __kluster_kubernetes_failure }}"
