---
- name: End the old release's gateway, and copy its store
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_way_back + ['keep-store', __kluster_gateway_kept_store] }}"
    stdin: "{{ __kluster_gateway_way_back_program }}"
  register: __kluster_gateway_handed_over
  changed_when: true
  notify: Restart the gateway
  when: __kluster_gateway_upgrading
