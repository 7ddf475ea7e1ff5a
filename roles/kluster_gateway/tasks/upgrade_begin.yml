---
- name: Look for an old release, and its config
  ansible.builtin.stat:
    path: "{{ item }}"
    get_checksum: false
  loop: ["{{ kluster_runtime_previous }}", "{{ __kluster_gateway_config_file }}"]
  register: __kluster_gateway_found

- name: Copy the files that the old release runs with
  ansible.builtin.command:
    argv: "{{ __kluster_gateway_way_back + ['keep-files', __kluster_gateway_kept_files] + __kluster_gateway_release_files }}"
    stdin: "{{ __kluster_gateway_way_back_program }}"
    creates: "{{ __kluster_gateway_kept_files }}"
  when: __kluster_gateway_upgrading
