---
all:
  hosts:
    localhost:
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    site: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/site"
    kluster_runtime_dir: "{{ site }}/runtime"
    kluster_runtime_python: "{{ ansible_playbook_python }}"
    kluster_gateway_service: process
    kluster_gateway_port: 18431
    kluster_gateway_config_dir: "{{ site }}/config"
    kluster_gateway_state_dir: "{{ site }}/state"
    kluster_gateway_login_user: alice
    kluster_client_gateway_host: localhost
    kluster_client_config_dir: "{{ site }}/dask"
    kluster_client_bin_dir: "{{ site }}"
    kluster_client_token: "{{ kluster_gateway_login_token | default('') }}"
