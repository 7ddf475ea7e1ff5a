---
- name: Set up the gateway
  when: kluster_gateway_state == 'present'
  block:
    - name: Check the variables
      ansible.builtin.import_tasks: preflight.yml

    - name: Create the account and the folders
      ansible.builtin.import_tasks: prepare.yml

    - name: Provide the certificate
      ansible.builtin.include_tasks: tls.yml
      when: kluster_gateway_tls | bool

    - name: Write the config
      ansible.builtin.import_tasks: configure.yml

    - name: Let jobs run as their users
      ansible.builtin.include_tasks: sudo.yml
      when: __kluster_gateway_systemd

    - name: Run the gateway
      ansible.builtin.include_tasks: run_{{ kluster_gateway_service }}.yml

    - name: Tell the client role where it is
      ansible.builtin.import_tasks: facts.yml

- name: Remove the gateway
  ansible.builtin.include_tasks: remove.yml
  when: kluster_gateway_state == 'absent'
