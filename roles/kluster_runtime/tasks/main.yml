---
- name: Provide the runtime
  when: kluster_runtime_state == 'present'
  block:
    - name: Let Ansible's modules run
      ansible.builtin.import_tasks: bootstrap.yml

    - name: Check the variables and the host
      ansible.builtin.import_tasks: preflight.yml

    - name: Install this release beside the others
      ansible.builtin.import_tasks: install.yml

- name: Remove the runtime
  ansible.builtin.include_tasks: remove.yml
  when: kluster_runtime_state == 'absent'
