---
argument_specs:
  main:
    short_description: Configure and run the gateway
    description:
      - Renders the site config, has the gateway check it, and keeps the gateway and its proxy running.
      - Sets C(kluster_gateway_url), C(kluster_gateway_certificate), C(kluster_gateway_pythons), C(kluster_gateway_release)
        and C(kluster_gateway_login_token) for C(kluster_client).
      - After an upgrade that does not come up, it restores the old release and fails.
      - With C(tasks_from), C(verify), C(rollback), C(backup) and C(restore) do what their playbooks do.
      - C(describe) sets the first four of those facts, and changes nothing. C(scrape) also sets C(kluster_gateway_metrics_key).
    options:
      kluster_gateway_state:
        description: C(absent) stops every cluster and removes the service.
        type: str
        default: present
        choices: [present, absent]
      kluster_gateway_purge:
        description: With C(absent), also delete the state, the keys and the account.
        type: bool
        default: false
      kluster_gateway_force:
        description:
          - With C(absent), remove the gateway even if jobs cannot be cancelled.
          - For a rollback, go back to the old release's store if the new one has migrated it.
        type: bool
        default: false
      kluster_gateway_runs_on:
        description: For C(describe) and C(scrape), the gateway's host in the inventory. The facts are set on that host.
        type: str
        default: "{{ inventory_hostname }}"
      kluster_gateway_service:
        description: C(process) runs it in the background as the account that Ansible uses, and needs no root.
        type: str
        default: systemd
        choices: [systemd, process]
      kluster_gateway_user:
        description: The unprivileged account of the systemd units. It is created if it is missing.
        type: str
        default: kluster
      kluster_gateway_config_dir:
        description: The folder of C(gateway.yml) and the certificate.
        type: path
        default: /etc/kluster
      kluster_gateway_state_dir:
        description: A folder of the gateway's own, for its store and keys.
        type: path
        default: /var/lib/kluster
      kluster_gateway_bin_dir:
        description: For a service, where to link the C(kluster) command. Empty for nowhere.
        type: str
        default: /usr/local/bin
      kluster_gateway_dask_config_dir:
        description: For a service, the folder for the Dask config that points that command at this gateway. Empty for none.
        type: str
        default: /etc/dask
      kluster_gateway_host:
        description: The name or address under which users and compute nodes reach the gateway.
        type: str
        default: 127.0.0.1
      kluster_gateway_bind:
        description: The address to listen on. The default is every address, unless the host is loopback.
        type: str
        default: "{{ kluster_gateway_host if kluster_gateway_host in __kluster_gateway_loopback else '0.0.0.0' }}"
      kluster_gateway_port:
        description: The one public port.
        type: int
        default: 8000
      kluster_gateway_inner_port:
        description: The port on loopback between proxy and gateway, which systemd holds.
        type: int
        default: 8099
      kluster_gateway_tls:
        description: Whether to use TLS. It is required, and the default, off loopback.
        type: bool
        default: "{{ kluster_gateway_bind not in __kluster_gateway_loopback }}"
      kluster_gateway_tls_cert:
        description: The site's certificate and its chain, as PEM text. Without it, the role makes one.
        type: str
        default: ""
      kluster_gateway_tls_key:
        description: That certificate's key, as PEM text. Keep it in Ansible Vault.
        type: str
        default: ""
        no_log: true
      kluster_gateway_issuer_key:
        description: The built-in issuer's secret, of 32 characters or more. Without it, the gateway makes one.
        type: str
        default: ""
        no_log: true
      kluster_gateway_user_group:
        description:
          - The Unix group whose members may use Kluster. Their jobs run as themselves, through one sudo rule.
          - Without it, every job runs as the gateway's account.
        type: str
        default: ""
      kluster_gateway_launcher:
        description: Where the program that the sudo rule names goes. It must be on local disk.
        type: path
        default: /usr/local/libexec/kluster-launcher
      kluster_gateway_backends:
        description:
          - The settings of each backend role that the gateway offers, such as C(kluster_slurm_settings).
          - With several, the last is the default, unless C(kluster_gateway_config) names another as C(backend).
        type: list
        elements: dict
        default: []
      kluster_gateway_layers:
        description: Parts of the site config from other roles, such as C(kluster_image_settings).
        type: list
        elements: dict
        default: []
      kluster_gateway_config:
        description: Keys of the site config (docs/reference/site-config.md), laid over all the rest.
        type: dict
        default: {}
      kluster_gateway_login_user:
        description: A user for whom to set C(kluster_gateway_login_token).
        type: str
        default: ""
      kluster_gateway_verify_user:
        description: The user as whom C(verify.yml) computes. With a user group, name one of its members.
        type: str
        default: "{{ '' if kluster_gateway_user_group else 'verify' }}"
      kluster_gateway_verify_spec:
        description: The spec of that cluster.
        type: dict
        default: {}
      kluster_gateway_verify_timeout:
        description: How long it may take, time in the queue included.
        type: str
        default: 10m
      kluster_gateway_backup_dir:
        description: The folder on Ansible's own machine that C(backup.yml) writes to.
        type: path
        default: "{{ lookup('ansible.builtin.env', 'HOME') }}/kluster-backups"
      kluster_gateway_restore_file:
        description: The backup on Ansible's own machine that C(restore.yml) restores. The role itself does so only where there is no store.
        type: str
        default: ""
