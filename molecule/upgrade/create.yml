---
- name: Unpack the earlier release
  hosts: localhost
  gather_facts: false
  vars:
    commit: "07a8cb5"
    earlier: "{{ molecule_ephemeral_directory }}/earlier"
  tasks:
    - name: Take it from the history # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [git, archive, --prefix=earlier/, "--output={{ earlier }}.tar", "{{ commit }}"]
        chdir: "{{ playbook_dir }}/../.."
      register: archive
      changed_when: true
      failed_when: false

    - name: Require that history
      ansible.builtin.assert:
        that: archive.rc == 0
        fail_msg: >-
          This scenario upgrades from commit {{ commit }}, which this copy of the repository lacks.
          Run `git fetch --unshallow`, or use a full clone. ({{ archive.stderr }})
        quiet: true

    - name: Unpack it
      ansible.builtin.unarchive:
        src: "{{ earlier }}.tar"
        dest: "{{ earlier | dirname }}"
        remote_src: true

- name: Boot the hosts
  ansible.builtin.import_playbook: ../slurm/create.yml
