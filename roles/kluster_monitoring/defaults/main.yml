---
kluster_monitoring_state: present

kluster_monitoring_gateway_host: ""
kluster_monitoring_gateway_url: "{{ __kluster_monitoring_gateway.kluster_gateway_url | default('') }}"
kluster_monitoring_ca: "{{ __kluster_monitoring_gateway.kluster_gateway_certificate | default('') }}"
kluster_monitoring_key: "{{ __kluster_monitoring_gateway.kluster_gateway_metrics_key | default('') }}"

kluster_monitoring_config_file: /etc/prometheus/prometheus.yml
kluster_monitoring_dir: "{{ kluster_monitoring_config_file | dirname }}/kluster"
kluster_monitoring_group: prometheus
kluster_monitoring_promtool: promtool
kluster_monitoring_reload_command: [systemctl, try-reload-or-restart, prometheus]
kluster_monitoring_job: {}
