---
- name: Note what failed
  ansible.builtin.set_fact:
    __kluster_kubernetes_failure: >-
      {{ [ansible_failed_result.stdout | default(''), ansible_failed_result.msg | default('See the failed task above.')]
         | select | join(__kluster_kubernetes_newline) }}
  vars:
    __kluster_kubernetes_newline: "\n"

- name: Undo this run's upgrade
  when: __kluster_kubernetes_release_failed and __kluster_kubernetes_way_back | default({}) | length > 0 and not ansible_check_mode
  block:
    - name: Learn what is there
      ansible.builtin.import_tasks: read.yml

    - name: Put the previous release back
      ansible.builtin.import_tasks: put_back.yml

    - name: Note that it serves
      ansible.builtin.set_fact:
        __kluster_kubernetes_failure: |-
          The upgrade failed, so {{ __kluster_kubernetes_previous_image }} is put back with its config, and serves again.
          {{ __kluster_kubernetes_stored.stdout }} The upgrade failed with:
          {{ __kluster_kubernetes_failure }}
  rescue:
    - name: Note that neither release serves
      ansible.builtin.set_fact:
        __kluster_kubernetes_failure: |-
          The upgrade failed, and so did the return to the previous release: {{ ansible_failed_result.msg }}
          The upgrade failed with:
          {{ __kluster_kubernetes_failure }}

- name: Say what failed
  ansible.builtin.fail:
    msg: "{{ __kluster_kubernetes_failure }}"
