---
- name: Give the site users and Slurm
  ansible.builtin.import_playbook: ../slurm/prepare.yml

# The hosts have no route out, and are of this machine's Debian.
- name: Give the site this machine's Prometheus, as its package sets it up
  hosts: kluster_monitoring
  gather_facts: false
  tasks:
    - name: Create its account
      ansible.builtin.user:
        name: prometheus
        system: true
        home: /var/lib/prometheus

    - name: Copy its files
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: "{{ item | dirname }}/"
        mode: preserve
      loop:
        - /usr/bin/prometheus
        - /usr/bin/promtool
        - /etc/default/prometheus
        - /etc/prometheus/prometheus.yml
        - /lib/systemd/system/prometheus.service

    - name: Start it
      ansible.builtin.systemd_service:
        name: prometheus
        state: started
        daemon_reload: true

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
