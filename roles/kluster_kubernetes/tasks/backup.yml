---
- name: Learn what is there
  ansible.builtin.import_tasks: require_gateway.yml

- name: Make a backup, and bring it here
  when: not ansible_check_mode
  block:
    - name: Make a private folder on the host
      ansible.builtin.tempfile:
        state: directory
      register: __kluster_kubernetes_scratch
      changed_when: false

    - name: Have the gateway write the backup
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        exec: "{{ __kluster_kubernetes_store_program + ['backup'] }}"
        pod: deployment/kluster-gateway
        stdout_file: "{{ __kluster_kubernetes_scratch.path }}/backup.tar.gz"
      register: __kluster_kubernetes_written
      changed_when: false

    - name: Require that all of it has arrived
      ansible.builtin.assert:
        that: __kluster_kubernetes_written.sha256 in __kluster_kubernetes_written.stderr
        fail_msg: The backup was cut short on its way out of the pod. Run this again.
        quiet: true

    # The file that fetch writes is open to all, so its folder must not be.
    - name: Make a private folder here
      ansible.builtin.file:
        path: "{{ kluster_kubernetes_backup_dir }}/{{ inventory_hostname }}"
        state: directory
        mode: "0700"
      register: __kluster_kubernetes_backups
      delegate_to: localhost
      vars: &on_controller
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"

    - name: Fetch the backup
      ansible.builtin.fetch:
        src: "{{ __kluster_kubernetes_scratch.path }}/backup.tar.gz"
        dest: "{{ __kluster_kubernetes_backups.path | realpath }}/{{ now(utc=true, fmt='%Y%m%dT%H%M%SZ') }}.tar.gz"
        flat: true
      register: __kluster_kubernetes_backup
      no_log: true

    - name: Keep it private, wherever it is moved
      ansible.builtin.file:
        path: "{{ __kluster_kubernetes_backup.dest }}"
        mode: "0600"
      delegate_to: localhost
      vars: *on_controller

    - name: Say where it is
      ansible.builtin.debug:
        msg: The backup is {{ __kluster_kubernetes_backup.dest }}
  always:
    - name: Clean up on the host
      ansible.builtin.file:
        path: "{{ __kluster_kubernetes_scratch.path }}"
        state: absent
      changed_when: false
      when: __kluster_kubernetes_scratch.path is defined
