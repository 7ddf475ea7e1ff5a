---
kluster_gateway_state: present
kluster_gateway_purge: false
kluster_gateway_force: false

kluster_gateway_service: systemd
kluster_gateway_user: kluster
kluster_gateway_config_dir: /etc/kluster
kluster_gateway_state_dir: /var/lib/kluster
kluster_gateway_bin_dir: /usr/local/bin
kluster_gateway_dask_config_dir: /etc/dask
kluster_gateway_runs_on: "{{ inventory_hostname }}"

kluster_gateway_host: 127.0.0.1
kluster_gateway_bind: "{{ kluster_gateway_host if kluster_gateway_host in __kluster_gateway_loopback else '0.0.0.0' }}"
kluster_gateway_port: 8000
kluster_gateway_inner_port: 8099

kluster_gateway_tls: "{{ kluster_gateway_bind not in __kluster_gateway_loopback }}"
kluster_gateway_tls_cert: ""
kluster_gateway_tls_key: ""
kluster_gateway_issuer_key: ""

kluster_gateway_user_group: ""
kluster_gateway_launcher: /usr/local/libexec/kluster-launcher

kluster_gateway_backends: []
kluster_gateway_layers: []
kluster_gateway_config: {}

kluster_gateway_login_user: ""
kluster_gateway_verify_user: "{{ '' if kluster_gateway_user_group else 'verify' }}"
kluster_gateway_verify_spec: {}
kluster_gateway_verify_timeout: 10m

kluster_gateway_backup_dir: "{{ lookup('ansible.builtin.env', 'HOME') }}/kluster-backups"
kluster_gateway_restore_file: ""
