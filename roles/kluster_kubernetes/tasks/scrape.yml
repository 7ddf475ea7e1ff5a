---
- name: Publish the URL and the certificate
  ansible.builtin.import_tasks: describe.yml

- name: Publish the key to the metrics
  delegate_to: "{{ kluster_kubernetes_runs_on }}"
  delegate_facts: true
  vars:
    __kluster_kubernetes_target: "{{ __kluster_kubernetes_other_target }}"
  block:
    - name: Ask the gateway for it
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        exec: [kluster, gateway, metrics-key]
        pod: deployment/kluster-gateway
      register: __kluster_kubernetes_metrics
      changed_when: false
      check_mode: false
      no_log: true
  rescue:
    - name: Require it, which check mode cannot before the first roll-out
      ansible.builtin.assert:
        that: ansible_check_mode
        fail_msg: "The gateway gave no key to its metrics; roll it out first. {{ ansible_failed_result.msg }}"
        quiet: true

- name: Keep it for the monitoring role
  ansible.builtin.set_fact:
    kluster_gateway_metrics_key: "{{ __kluster_kubernetes_metrics.stdout | default('') }}" # noqa: var-naming[no-role-prefix]
  delegate_to: "{{ kluster_kubernetes_runs_on }}"
  delegate_facts: true
  no_log: true
