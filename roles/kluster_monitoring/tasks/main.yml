---
- name: Look for Prometheus's config
  ansible.builtin.stat:
    path: "{{ kluster_monitoring_config_file }}"
    follow: true
  register: __kluster_monitoring_config

- name: Write the files that the job and the rules need
  ansible.builtin.include_tasks: files.yml
  when: __kluster_monitoring_present

- name: Add them to the config, or take them out
  ansible.builtin.include_tasks: configure.yml
  when: __kluster_monitoring_config.stat.exists

- name: Have Prometheus take the change
  ansible.builtin.meta: flush_handlers

- name: Remove the files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: ["{{ __kluster_monitoring_key_file }}", "{{ __kluster_monitoring_ca_file }}", "{{ __kluster_monitoring_rules_file }}"]
  when: not __kluster_monitoring_present

- name: Remove their folder, unless the site keeps more in it
  ansible.builtin.command:
    argv: [find, "{{ kluster_monitoring_dir }}", -maxdepth, "0", -empty, -delete, -print]
    removes: "{{ kluster_monitoring_dir }}"
  register: __kluster_monitoring_removed
  changed_when: __kluster_monitoring_removed.stdout | trim == kluster_monitoring_dir
  when: not __kluster_monitoring_present
