---
- name: Require a Prometheus, and the gateway's URL and key
  kluster_check:
    spelling: true
    require:
      - that: "{{ __kluster_monitoring_config.stat.exists }}"
        otherwise: There is no {{ kluster_monitoring_config_file }}. Install Prometheus, or set kluster_monitoring_config_file.
      - that: "{{ kluster_monitoring_gateway_url is match('https?://') and (kluster_monitoring_key | length > 0 or ansible_check_mode) }}"
        otherwise: >-
          Set kluster_monitoring_gateway_url, and kluster_monitoring_key to what `kluster gateway metrics-key` prints,
          or include the gateway's host in this run.

- name: Create the folder
  ansible.builtin.file:
    path: "{{ kluster_monitoring_dir }}"
    state: directory
    mode: "0755"

- name: Install the key
  ansible.builtin.copy:
    content: "{{ kluster_monitoring_key }}"
    dest: "{{ __kluster_monitoring_key_file }}"
    group: "{{ kluster_monitoring_group }}"
    mode: "0640"
  no_log: true
  diff: false

- name: Trust the gateway's certificate
  ansible.builtin.copy:
    content: "{{ kluster_monitoring_ca }}"
    dest: "{{ __kluster_monitoring_ca_file }}"
    mode: "0644"
  notify: Reload Prometheus
  when: kluster_monitoring_ca | length > 0

- name: Install the alert rules
  ansible.builtin.copy:
    src: alerts.yml
    dest: "{{ __kluster_monitoring_rules_file }}"
    mode: "0644"
    validate: "{{ kluster_monitoring_promtool | quote }} check rules %s"
  notify: Reload Prometheus
