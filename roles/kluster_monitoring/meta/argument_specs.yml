---
argument_specs:
  main:
    short_description: Have a site's Prometheus watch the gateway
    description:
      - Adds the job C(kluster) and a file of alert rules to Prometheus's config, between marker comments.
      - Every other byte of that config stays. The role does not install Prometheus.
    options:
      kluster_monitoring_state:
        description: Whether to add or to remove.
        type: str
        default: present
        choices: [present, absent]
      kluster_monitoring_gateway_host:
        description: The host that C(tasks_from=scrape) of C(kluster_gateway) has asked in this run. It supplies the next three.
        type: str
        default: ""
      kluster_monitoring_gateway_url:
        description: The gateway's URL, as Prometheus reaches it.
        type: str
        default: "{{ __kluster_monitoring_gateway.kluster_gateway_url | default('') }}"
      kluster_monitoring_ca:
        description: A certificate to trust for the gateway, as PEM text.
        type: str
        default: "{{ __kluster_monitoring_gateway.kluster_gateway_certificate | default('') }}"
      kluster_monitoring_key:
        description: What C(kluster gateway metrics-key) prints. Keep it in Ansible Vault.
        type: str
        default: "{{ __kluster_monitoring_gateway.kluster_gateway_metrics_key | default('') }}"
        no_log: true
      kluster_monitoring_config_file:
        description: Prometheus's config.
        type: path
        default: /etc/prometheus/prometheus.yml
      kluster_monitoring_dir:
        description: The folder for the rules, the key and the certificate.
        type: path
        default: "{{ kluster_monitoring_config_file | dirname }}/kluster"
      kluster_monitoring_group:
        description: Prometheus's Unix group, which may read the key.
        type: str
        default: prometheus
      kluster_monitoring_promtool:
        description: The promtool that checks a config before it replaces the old one.
        type: str
        default: promtool
      kluster_monitoring_reload_command:
        description: What makes Prometheus read its config again. Empty for nothing.
        type: list
        elements: str
        default: [systemctl, try-reload-or-restart, prometheus]
      kluster_monitoring_job:
        description: More keys of the scrape job, such as C(scrape_interval).
        type: dict
        default: {}
