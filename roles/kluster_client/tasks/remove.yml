---
- name: Learn the host's account
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Forget the saved login
  ansible.builtin.command:
    argv: ["{{ kluster_runtime_command }}", logout]
    removes: "{{ __kluster_client_config_file }}"
  environment: "{{ __kluster_client_env }}"
  register: __kluster_client_logout
  changed_when: __kluster_client_logout.stdout is match('Signed out')
  failed_when: false # The runtime may be gone already, or broken.

- name: Remove the config, the link, the modules and the kernels
  kluster_files:
    files: "{{ __kluster_client_files | map('combine', {'state': 'absent'}) }}"
    replaces: "{{ __kluster_client_patterns }}"
    mark: "{{ __kluster_client_mark }}"
