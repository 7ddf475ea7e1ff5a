---
- name: Create the Deployments, the volume and the Ingress
  ansible.builtin.include_tasks: apply.yml
  vars:
    __kluster_kubernetes_template: rest.yml.j2

- name: Remove an Ingress that is no longer wanted
  ansible.builtin.include_tasks: delete.yml
  vars:
    __kluster_kubernetes_unwanted: [ingress/kluster]
  when: kluster_kubernetes_ingress_host | length == 0

- name: Wait for both
  when: not ansible_check_mode
  block:
    - name: Wait for the rollout
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + ['rollout', 'status', 'deployment/' ~ item, '--timeout=' ~ kluster_kubernetes_timeout ~ 's'] }}"
      loop: [kluster-gateway, kluster-proxy]
      loop_control:
        break_when: __kluster_kubernetes_rolled.rc != 0
      register: __kluster_kubernetes_rolled
      changed_when: false
  rescue:
    - name: Look for the cause
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + item }}"
      loop:
        - [get, events, --field-selector=type=Warning, --sort-by=.lastTimestamp]
        - [logs, deployment/kluster-gateway, --tail=10, --pod-running-timeout=1s]
      register: __kluster_kubernetes_cause
      changed_when: false
      failed_when: false

    - name: Say why they do not run
      ansible.builtin.fail:
        msg: |-
          The gateway and its proxy were not ready within {{ kluster_kubernetes_timeout }} s. The latest warnings, and the gateway's log:
          {% for result in __kluster_kubernetes_cause.results %}{% for line in result.stdout_lines[-10:] %}
          {{ line }}
          {% endfor %}{% endfor %}
