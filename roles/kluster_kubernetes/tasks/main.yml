---
- name: Set up the gateway
  when: kluster_kubernetes_state == 'present'
  block:
    - name: Check the variables
      ansible.builtin.import_tasks: preflight.yml

    - name: Install Kluster here, to check the config and make keys
      ansible.builtin.include_role:
        name: kluster_runtime
      when: not kluster_runtime_provided

    - name: Provide the addresses, the config and the keys
      ansible.builtin.import_tasks: configure.yml

    - name: Run the gateway and the proxy
      ansible.builtin.include_tasks: run.yml
      # In check mode, a first run gets no further.
      when: "'service/kluster-gateway' in __kluster_kubernetes_objects and __kluster_kubernetes_made.rc == 0"

    - name: Tell the client role where it is
      ansible.builtin.import_tasks: facts.yml

- name: Remove the gateway
  ansible.builtin.include_tasks: remove.yml
  when: kluster_kubernetes_state == 'absent'
