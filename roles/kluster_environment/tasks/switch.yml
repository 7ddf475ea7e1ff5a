---
- name: Follow the gateway, unless each environment is known to have just one build
  when: kluster_environment_gateway_host | length > 0 and __kluster_environment_spare | default(['unknown']) | length > 0
  block:
    - name: Ask the gateway what it offers, and what its clusters use
      ansible.builtin.include_role:
        name: kluster_gateway
        tasks_from: in_use
      vars:
        kluster_gateway_runs_on: "{{ kluster_environment_gateway_host }}"

    - name: Link the builds on offer, and prune those that nothing uses
      kluster_environments:
        dir: "{{ kluster_environment_dir }}"
        names: "{{ __kluster_environment_names }}"
        state: switched
        offered: "{{ hostvars[kluster_environment_gateway_host].kluster_gateway_pythons.values() | list }}"
        in_use: "{{ kluster_gateway_in_use | default(omit, true) }}"
        grace_days: "{{ kluster_environment_grace_days }}"
        only: "{{ kluster_environment_exclusive }}"
