---
- name: Publish the URL and the certificate
  ansible.builtin.include_tasks: facts.yml
  when: kluster_gateway_url is not defined

- name: Ask for the key to the metrics
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_cli + ['metrics-key'] }}"
  environment: "{{ __kluster_gateway_env }}"
  register: __kluster_gateway_metrics
  changed_when: false
  failed_when: false
  check_mode: false
  no_log: true

- name: Require it, which check mode cannot before this release is installed
  ansible.builtin.assert:
    that: __kluster_gateway_metrics.rc == 0 or ansible_check_mode
    fail_msg: "The gateway gave no key to its metrics; roll it out first. {{ __kluster_gateway_metrics.stderr | default('') }}"
    quiet: true

- name: Keep it for the monitoring role
  ansible.builtin.set_fact:
    kluster_gateway_metrics_key: "{{ __kluster_gateway_metrics.stdout | default('') }}"
  no_log: true
