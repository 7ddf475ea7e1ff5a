---
- name: Forget the saved login
  ansible.builtin.command:
    argv: ["{{ kluster_runtime_command }}", logout]
    removes: "{{ __kluster_client_config_file }}"
  environment: "{{ __kluster_client_env }}"
  register: __kluster_client_logout
  changed_when: __kluster_client_logout.stdout is match('Signed out')
  failed_when: __kluster_client_logout.rc not in (0, 2) # 2: the runtime is gone already.

- name: Remove the config and the link
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ [__kluster_client_config_file, __kluster_client_ca_file]
       + ([kluster_client_bin_dir ~ '/kluster'] if kluster_client_bin_dir else []) }}
