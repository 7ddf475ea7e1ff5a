---
- name: Provide the runtime
  ansible.builtin.include_role:
    name: kluster_runtime
  when: kluster_gateway_state == 'present' and not kluster_runtime_provided

- name: Set up the gateway
  when: kluster_gateway_state == 'present'
  block:
    - name: Check the variables and the host
      ansible.builtin.import_tasks: preflight.yml

    - name: Configure and start it, or else go back to the old release
      ansible.builtin.import_tasks: roll_out.yml

    - name: Tell the other roles where it is
      ansible.builtin.import_tasks: facts.yml

- name: Remove the gateway
  ansible.builtin.include_tasks: remove.yml
  when: kluster_gateway_state == 'absent'
