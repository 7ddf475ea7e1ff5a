---
- name: Require the gateway's URL
  ansible.builtin.assert:
    that: kluster_client_gateway_url is match('https?://')
    fail_msg: Set kluster_client_gateway_url, or include the gateway's host in this run.
    quiet: true

- name: Look for Dask's config folder
  ansible.builtin.stat:
    path: "{{ kluster_client_config_dir }}"
  register: __kluster_client_folder

- name: Create Dask's config folder
  ansible.builtin.file:
    path: "{{ kluster_client_config_dir }}"
    state: directory
    mode: "0755"
  when: not __kluster_client_folder.stat.exists

- name: Trust the gateway's certificate
  ansible.builtin.copy:
    content: "{{ kluster_client_ca }}"
    dest: "{{ __kluster_client_ca_file }}"
    mode: "0644"
  when: kluster_client_ca | length > 0

- name: Point Dask's config at the gateway
  ansible.builtin.copy:
    content: |
      # Written by the kluster_client role.
      {{ {'kluster': __kluster_client_config} | to_nice_yaml(indent=2) }}
    dest: "{{ __kluster_client_config_file }}"
    mode: "0644"

- name: Link the kluster command
  ansible.builtin.file:
    src: "{{ kluster_runtime_command }}"
    dest: "{{ kluster_client_bin_dir }}/kluster"
    state: link
    force: "{{ ansible_check_mode }}"
  when: kluster_client_bin_dir | length > 0
