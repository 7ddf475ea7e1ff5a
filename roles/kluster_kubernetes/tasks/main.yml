---
- name: Check the way to the namespace
  ansible.builtin.import_tasks: preflight.yml

- name: Set up the gateway
  when: kluster_kubernetes_state == 'present'
  block:
    - name: Check the variables
      ansible.builtin.import_tasks: variables.yml

    - name: Create the Services and the Role
      ansible.builtin.include_tasks: apply.yml
      vars:
        __kluster_kubernetes_template: first.yml.j2

    - name: Learn the Services' addresses
      ansible.builtin.import_tasks: addresses.yml

    - name: Provide the config and the keys
      ansible.builtin.import_tasks: configure.yml

    - name: Run the gateway and the proxy
      ansible.builtin.include_tasks: run.yml
      # In check mode, a first run gets no further.
      when: __kluster_kubernetes_services.stdout_lines | length == 2 and __kluster_kubernetes_made.rc == 0

    - name: Tell the client role where it is
      ansible.builtin.import_tasks: facts.yml

- name: Remove the gateway
  ansible.builtin.include_tasks: remove.yml
  when: kluster_kubernetes_state == 'absent'
