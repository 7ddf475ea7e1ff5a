---
# A site's config may hold passwords, so none of it is shown.
- name: Read the config
  ansible.builtin.slurp:
    src: "{{ kluster_monitoring_config_file }}"
  register: __kluster_monitoring_old
  no_log: true

- name: Work out the new config
  ansible.builtin.command:
    argv: ["{{ ansible_playbook_python }}", "{{ role_path }}/files/edit_config.py"]
    stdin: >-
      {{ {'config': __kluster_monitoring_old.content, 'entries': __kluster_monitoring_entries if __kluster_monitoring_present else {} }
         | to_json }}
  register: __kluster_monitoring_new
  delegate_to: localhost
  vars:
    ansible_become: false
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  changed_when: ansible_check_mode and __kluster_monitoring_new.stdout | length > 0
  failed_when: false
  check_mode: false
  no_log: true

- name: Require a config that can be edited
  ansible.builtin.assert:
    that: __kluster_monitoring_new.rc == 0
    fail_msg: "{{ kluster_monitoring_config_file }} is unchanged: {{ __kluster_monitoring_new.stderr }}"
    quiet: true

- name: Replace the config with one that promtool has checked
  when: __kluster_monitoring_new.stdout | length > 0 and not ansible_check_mode
  vars:
    # Beside the config, since its relative paths start there.
    __kluster_monitoring_draft: "{{ kluster_monitoring_config_file | dirname }}/.kluster-draft"
  block:
    - name: Write a draft
      ansible.builtin.copy:
        content: "{{ __kluster_monitoring_new.stdout | b64decode }}"
        dest: "{{ __kluster_monitoring_draft }}"
        mode: "0600"
      no_log: true
      diff: false

    - name: Have promtool check it
      ansible.builtin.command:
        argv: ["{{ kluster_monitoring_promtool }}", check, config, "{{ __kluster_monitoring_draft }}"]
      changed_when: false

    - name: Replace the config
      ansible.builtin.copy:
        src: "{{ __kluster_monitoring_draft }}"
        remote_src: true
        dest: "{{ kluster_monitoring_config_file }}"
        follow: true
        mode: "{{ __kluster_monitoring_config.stat.mode }}"
      diff: false
      notify: Reload Prometheus
  always:
    - name: Remove the draft
      ansible.builtin.file:
        path: "{{ __kluster_monitoring_draft }}"
        state: absent
