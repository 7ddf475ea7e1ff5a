---
- name: Provide Python
  block:
    - name: Install the system's Python
      when: ansible_facts.user_uid == 0 and kluster_runtime_python == __kluster_runtime_system.python
      block:
        - name: Install it with Ansible's module
          ansible.builtin.package:
            name: "{{ __kluster_runtime_system.packages }}"
          when: not kluster_runtime_on_el8

        - name: Install it with dnf's command
          ansible.builtin.command:
            argv: "{{ ['dnf', 'install', '-y'] + __kluster_runtime_system.packages }}"
          changed_when: true
          when: kluster_runtime_on_el8

    - name: Look for it again
      ansible.builtin.command:
        argv: "{{ __kluster_runtime_probe }}"
      changed_when: false
  rescue:
    - name: Say what is missing
      ansible.builtin.fail:
        msg: >-
          {{ kluster_runtime_python }} is not Python 3.11 or later with venv, and could not be installed.
          Install one (python3-venv on Debian), and give its path as kluster_runtime_python.
