---
- name: Send Kluster's source
  block:
    - name: Make room on the controller
      ansible.builtin.tempfile:
        suffix: .tar
      register: __kluster_runtime_archive
      delegate_to: localhost
      vars: &on_controller
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      changed_when: false
      check_mode: false

    - name: Pack the source that came with this role
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - "{{ role_path }}/files/pack_source.py"
          - "{{ role_path | realpath | dirname | dirname }}"
          - "{{ __kluster_runtime_archive.path }}"
      register: __kluster_runtime_packed
      delegate_to: localhost
      vars: *on_controller
      changed_when: false
      check_mode: false

    - name: Copy it to the host
      ansible.builtin.copy:
        src: "{{ __kluster_runtime_archive.path }}"
        dest: "{{ kluster_runtime_source_archive }}"
        mode: "0644"
      diff: false

    - name: Note its digest
      ansible.builtin.set_fact:
        kluster_runtime_source_digest: "{{ __kluster_runtime_packed.stdout }}"
  always:
    - name: Clean up on the controller
      ansible.builtin.file:
        path: "{{ __kluster_runtime_archive.path }}"
        state: absent
      delegate_to: localhost
      vars: *on_controller
      changed_when: false
      check_mode: false
