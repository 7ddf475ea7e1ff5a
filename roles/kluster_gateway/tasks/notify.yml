---
- name: Note what has to restart
  ansible.builtin.debug:
    msg: "{{ item }} has changed"
  changed_when: true
  notify: "{{ __kluster_gateway_handlers[item] }}"
  loop: "{{ __kluster_gateway_changed | map('basename') | select('in', __kluster_gateway_handlers) }}"
