---
- name: Learn what the gateway offers
  ansible.builtin.import_tasks: describe.yml

- name: Ask what its clusters use, and what the release to go back to offers
  kluster_query:
    commands:
      now: "{{ __kluster_gateway_there.cli + ['in-use', '--config', __kluster_gateway_there.config_dir ~ '/gateway.yml'] }}"
      before: "{{ __kluster_gateway_there.cli + ['in-use', '--config', __kluster_gateway_there.config_dir ~ '/previous/gateway.yml'] }}"
  delegate_to: "{{ kluster_gateway_runs_on }}"
  register: __kluster_gateway_uses

# It is empty only if the gateway could not tell.
- name: Publish the list
  ansible.builtin.set_fact:
    kluster_gateway_in_use: >-
      {{ (__kluster_gateway_uses.answers.values() | map(attribute='stdout') | join).splitlines() + __kluster_gateway_there.cli[:1]
         if __kluster_gateway_uses.answers.now.ok else [] }}
