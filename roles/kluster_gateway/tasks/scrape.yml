---
- name: Learn the URL and the certificate
  ansible.builtin.import_tasks: describe.yml

- name: Ask for the key to the metrics
  kluster_query:
    commands:
      key: "{{ __kluster_gateway_there.cli + ['metrics-key', '--config', __kluster_gateway_there.config_dir ~ '/gateway.yml'] }}"
  delegate_to: "{{ kluster_gateway_runs_on }}"
  register: __kluster_gateway_metrics
  no_log: true

- name: Require it, which check mode cannot before this release is installed
  ansible.builtin.assert:
    that: __kluster_gateway_metrics.answers.key.ok or ansible_check_mode
    fail_msg: "The gateway gave no key to its metrics; roll it out first. {{ __kluster_gateway_metrics.answers.key.stderr }}"
    quiet: true

- name: Keep it for the monitoring role
  ansible.builtin.set_fact:
    kluster_gateway_metrics_key: "{{ __kluster_gateway_metrics.answers.key.stdout | trim }}"
  delegate_to: "{{ kluster_gateway_runs_on }}"
  delegate_facts: true
  no_log: true
