---
- name: Learn of the gateway, as a login node's or Prometheus's play does
  hosts: elsewhere
  gather_facts: false
  tags: [learn]
  tasks:
    - name: Ask the host that has kubectl
      ansible.builtin.include_role:
        name: kluster_kubernetes
        tasks_from: scrape
      vars:
        kluster_kubernetes_runs_on: localhost

    - name: Tell the test
      ansible.builtin.copy:
        content: "{{ ['kluster_gateway_url', 'kluster_gateway_certificate', 'kluster_gateway_metrics_key'] | map('extract', hostvars.localhost) | to_json }}"
        dest: "{{ learnt }}"
        mode: "0600"
      changed_when: false
      check_mode: false
