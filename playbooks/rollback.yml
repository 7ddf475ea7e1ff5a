---
# Goes back to the release before the last upgrade. Clusters go on.
- name: Put the gateway's earlier release back
  hosts: kluster_gateway
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Roll back
      ansible.builtin.import_role: {name: kluster_gateway, tasks_from: rollback}

- name: Put the gateway's earlier release back on Kubernetes
  hosts: kluster_kubernetes
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Roll back
      ansible.builtin.import_role: {name: kluster_kubernetes, tasks_from: rollback}

- name: Switch to the environments that it offers
  hosts: kluster_environment
  gather_facts: false
  vars_files: [vars/wiring.yml]
  tasks:
    - name: Follow the gateway
      ansible.builtin.import_role: {name: kluster_environment, tasks_from: switch}

- name: Give users the gateway's release and environments
  hosts: kluster_client
  gather_facts: false
  vars_files: [vars/wiring.yml]
  tasks:
    - name: Learn what the gateway runs
      ansible.builtin.include_role: {name: "{{ __site_gateway_role }}", tasks_from: describe}

    - name: Switch to its release
      ansible.builtin.import_role: {name: kluster_runtime, tasks_from: put_back}
      vars:
        kluster_runtime_back_to: "{{ hostvars[kluster_gateway_runs_on].kluster_gateway_release | default('') }}"
      when: __site_gateway_role == 'kluster_gateway' # An image does not say which of a host's releases goes with it.

    - name: Offer its environments
      ansible.builtin.import_role: {name: kluster_client, tasks_from: configure}
