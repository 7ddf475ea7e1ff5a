---
- name: Put the old release back
  ansible.builtin.include_role:
    name: kluster_runtime
    tasks_from: put_back

- name: Put its config, units and launcher back
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_way_back + ['put-files', __kluster_gateway_kept_files] }}"
    stdin: "{{ __kluster_gateway_way_back_program }}"
  register: __kluster_gateway_put
  changed_when: true

- name: Put its store back
  ansible.builtin.command:
    argv: >-
      {{ __kluster_gateway_way_back + ['put-store', __kluster_gateway_kept_store]
         + ([] if __kluster_gateway_handed_over.rc | default(1) == 0 else ['left']) }}
    stdin: "{{ __kluster_gateway_way_back_program }}"
    removes: "{{ __kluster_gateway_kept_store }}"
  notify: Restart the gateway

- name: Restart the units that have changed back
  ansible.builtin.debug:
    msg: "{{ item.key }} is as it was"
  changed_when: true
  notify: "{{ item.value }}"
  loop: "{{ {'kluster-proxy.service': 'Restart the proxy', 'kluster-gateway.socket': 'Close the inner port'} | dict2items }}"
  when: item.key in __kluster_gateway_put.stdout_lines | map('basename')

- name: Start the old release
  block:
    - name: Start it
      ansible.builtin.include_tasks: start_{{ kluster_gateway_service }}.yml
  rescue:
    - name: Say that neither release serves
      ansible.builtin.fail:
        msg: >-
          The upgrade failed. The old release is restored, but does not come up either: see {{ __kluster_gateway_logs }}.
          The upgrade failed with: {{ __kluster_gateway_failure }}

- name: Say that the old release serves
  ansible.builtin.fail:
    msg: >-
      The upgrade failed, so the old release is restored with its config and store, and serves again.
      The gateway's log is {{ __kluster_gateway_logs }}. The upgrade failed with: {{ __kluster_gateway_failure }}
