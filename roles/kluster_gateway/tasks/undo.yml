---
- name: Go back to the old release
  block:
    - name: Put it back and start it
      ansible.builtin.import_tasks: rollback.yml
  rescue:
    - name: Say that neither release serves
      ansible.builtin.fail:
        msg: >-
          The upgrade failed, and the old release could not be brought back: see {{ __kluster_gateway_logs }}.
          ({{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) }})
          The upgrade failed with: {{ __kluster_gateway_failure }}

- name: Say that the old release serves
  ansible.builtin.fail:
    msg: >-
      The upgrade failed, so the old release is restored with its config and store, and serves again.
      The gateway's log is {{ __kluster_gateway_logs }}. The upgrade failed with: {{ __kluster_gateway_failure }}
