---
- name: Give the site users and Slurm
  ansible.builtin.import_playbook: ../slurm/prepare.yml

- name: Give the site its names, an authority, and a certificate
  hosts: gateway.example.org
  gather_facts: false
  tasks:
    - name: Name the gateway's host, in the file that all hosts share
      # In place, since the hosts have that very file mounted.
      ansible.builtin.shell:
        cmd: echo "$(awk '$2 == "gateway" {print $1}' etc_hosts) gateway.example.org dask.example.org" >>etc_hosts
        chdir: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/hosts"
      changed_when: true
      delegate_to: localhost
      vars:
        ansible_become: false

    - name: Install the site's way to renew
      ansible.builtin.copy:
        src: renew-certificate
        dest: /usr/local/bin/
        mode: "0755"

    - name: Make the authority and the first certificate
      ansible.builtin.command: renew-certificate
      changed_when: true

- name: Trust the authority
  hosts: site
  gather_facts: false
  tasks:
    - name: Add it to the system's
      ansible.builtin.shell: cp /shared/authority.crt /usr/local/share/ca-certificates && update-ca-certificates
      changed_when: true
