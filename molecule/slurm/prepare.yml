---
# What a site has before Kluster comes. The hosts share a MUNGE key by sharing an image.
- name: Give the site users and Slurm
  hosts: site
  gather_facts: false
  tasks:
    - name: Create the group that may use Kluster
      ansible.builtin.group:
        name: physics
        gid: 3000

    - name: Create the users
      ansible.builtin.user:
        name: "{{ item.name }}"
        uid: "{{ item.uid }}"
        groups: "{{ item.groups }}"
        shell: /bin/bash
        create_home: false
      loop:
        - {name: alice, uid: 2001, groups: [physics]}
        - {name: bob, uid: 2002, groups: [physics]}
        - {name: outsider, uid: 2003, groups: []}
        - {name: robot, uid: 900, groups: [physics]}

    - name: Create their homes
      ansible.builtin.file:
        path: "{{ item }}"
        state: directory
        owner: "{{ item | basename }}"
        # Alice's home is open to all, so Kluster's own modes are what guards her files.
        mode: "{{ '0755' if item is search('alice') else '0700' }}"
      loop: [/home/alice, /home/bob, /shared/bob]

    - name: Copy the site's files
      ansible.builtin.copy:
        src: "{{ item.key }}"
        dest: "{{ item.value }}"
        mode: "0644"
      loop: "{{ site_files | dict2items }}"
      vars:
        site_files:
          slurm.conf: /etc/slurm/
          home-of-bob.service: /etc/systemd/system/
          ../../tests/testbed/squashed_home.py: /usr/local/lib/

    - name: Start Bob's home and Slurm
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: started
        enabled: true
      loop: "{{ ['home-of-bob', slurm_daemon | default('munge')] }}"

    - name: Wait for the compute node
      ansible.builtin.command: sinfo --partition=cpu --noheader --format=%t
      register: nodes
      until: nodes.stdout == 'idle'
      retries: 30
      delay: 1
      changed_when: false
