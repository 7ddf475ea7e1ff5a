---
- name: Undo this run's upgrade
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
