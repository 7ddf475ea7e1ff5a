---
- name: Require the queue and the bank as text
  ansible.builtin.assert:
    that: "[kluster_flux_queue, kluster_flux_account] | reject('string') | length == 0"
    fail_msg: Put kluster_flux_queue and kluster_flux_account in quotes. Without them, YAML reads 0123 as 83.
    quiet: true

- name: Read the instance's config
  ansible.builtin.command: flux config get
  environment: "{{ __kluster_flux_env }}"
  register: __kluster_flux_config
  check_mode: false
  changed_when: false
  failed_when: false

- name: Say why Flux cannot be used
  ansible.builtin.fail:
    msg: "{{ __kluster_flux_silent if __kluster_flux_config.delta is defined else __kluster_flux_missing }}"
  when: __kluster_flux_config.rc != 0
  vars:
    __kluster_flux_missing: >-
      {{ inventory_hostname }} has no flux. Install flux-core there, or give its folder as kluster_flux_bin_dir.
    __kluster_flux_silent: >-
      Flux does not answer on {{ inventory_hostname }}: {{ __kluster_flux_config.stderr }}.
      Start a broker there, or give an instance's URI as kluster_flux_uri.

- name: Require the default queue
  ansible.builtin.assert:
    that: kluster_flux_queue in __kluster_flux_queues + ['']
    fail_msg: >-
      Flux has no queue {{ kluster_flux_queue }}. Leave kluster_flux_queue out{{
      (', or set it to one of ' ~ __kluster_flux_queues | join(', ')) if __kluster_flux_queues else '' }}.
    quiet: true
  vars:
    __kluster_flux_queues: "{{ (__kluster_flux_config.stdout_lines | last | from_json).queues | default({}) | list }}"
