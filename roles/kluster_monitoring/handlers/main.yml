---
- name: Reload Prometheus
  ansible.builtin.command:
    argv: "{{ kluster_monitoring_reload_command }}"
  changed_when: true
  when: kluster_monitoring_reload_command | length > 0
