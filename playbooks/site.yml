---
# A host joins a role's group to get that role. vars/wiring.yml says what the roles hand one another.
- name: Build the images
  ansible.builtin.import_playbook: images.yml

- name: Roll out the gateway
  hosts: kluster_gateway:kluster_environment
  gather_facts: false
  force_handlers: true
  any_errors_fatal: true # Login nodes do not get a release that the gateway could not run.
  vars_files: [vars/wiring.yml]
  roles:
    - {role: kluster_slurm, tags: [kluster_slurm], when: "'kluster_slurm' in group_names"}
    - {role: kluster_pbs, tags: [kluster_pbs], when: "'kluster_pbs' in group_names"}
    - {role: kluster_flux, tags: [kluster_flux], when: "'kluster_flux' in group_names"}
    - {role: kluster_htcondor, tags: [kluster_htcondor], when: "'kluster_htcondor' in group_names"}
    - {role: kluster_gridengine, tags: [kluster_gridengine], when: "'kluster_gridengine' in group_names"}
    - {role: kluster_lsf, tags: [kluster_lsf], when: "'kluster_lsf' in group_names"}
    - {role: kluster_runtime, tags: [kluster_runtime, kluster_environment, kluster_gateway]}
    - {role: kluster_environment, tags: [kluster_environment], when: "'kluster_environment' in group_names"}
  tasks:
    - name: Learn which environments there are to offer
      ansible.builtin.import_role: {name: kluster_environment, tasks_from: describe}
      tags: [kluster_gateway]
      when: "'kluster_gateway' in group_names and __site_environment_hosts | length > 0"

    - name: Run the gateway
      ansible.builtin.import_role: {name: kluster_gateway}
      tags: [kluster_gateway]
      when: "'kluster_gateway' in group_names"

- name: Roll out the gateway on Kubernetes
  hosts: kluster_kubernetes
  gather_facts: false
  vars_files: [vars/wiring.yml]
  roles:
    - {role: kluster_kubernetes, tags: [kluster_kubernetes]}

- name: Compute, before users are pointed at it
  ansible.builtin.import_playbook: verify.yml

- name: Switch to the environments that the gateway offers, and prune the unused ones
  hosts: kluster_environment
  gather_facts: false
  vars_files: [vars/wiring.yml]
  tags: [kluster_environment, kluster_gateway]
  tasks:
    - name: Follow the gateway
      ansible.builtin.import_role: {name: kluster_environment, tasks_from: switch}

- name: Point users at the gateway
  hosts: kluster_client
  gather_facts: false
  vars_files: [vars/wiring.yml]
  tags: [kluster_client]
  pre_tasks:
    - name: Learn where the gateway is, if this run has left it out
      ansible.builtin.include_role: {name: "{{ __site_gateway_role }}", tasks_from: describe}
      when: __site_needs_description
  roles:
    - {role: kluster_runtime, when: not kluster_runtime_provided}
    - {role: kluster_client}

- name: Have Prometheus watch the gateway
  hosts: kluster_monitoring
  gather_facts: false
  vars_files: [vars/wiring.yml]
  tags: [kluster_monitoring]
  pre_tasks:
    - name: Learn how to scrape the gateway
      ansible.builtin.include_role: {name: "{{ __site_gateway_role }}", tasks_from: scrape}
      when: __site_gateway_host | length > 0
  roles:
    - {role: kluster_monitoring}
