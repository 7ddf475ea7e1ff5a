---
- name: Give the site users and Slurm
  ansible.builtin.import_playbook: ../slurm/prepare.yml

- name: Give it a Prometheus
  ansible.builtin.import_playbook: prometheus.yml

- name: Roll out the earlier release
  hosts: localhost
  gather_facts: false
  vars:
    earlier: "{{ molecule_ephemeral_directory }}/earlier"
  tasks:
    - name: Run its own playbook, with its own roles
      ansible.builtin.command:
        argv: [ansible-playbook, "--inventory={{ playbook_dir }}/inventory.yml", "{{ earlier }}/playbooks/site.yml", --skip-tags=verify]
      environment:
        ANSIBLE_ROLES_PATH: "{{ earlier }}/roles"
      changed_when: true
