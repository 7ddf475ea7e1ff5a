---
__kluster_monitoring_present: "{{ kluster_monitoring_state == 'present' }}"
__kluster_monitoring_gateway: "{{ hostvars[kluster_monitoring_gateway_host] if kluster_monitoring_gateway_host in hostvars else {} }}"
__kluster_monitoring_key_file: "{{ kluster_monitoring_dir }}/metrics.key"
__kluster_monitoring_ca_file: "{{ kluster_monitoring_dir }}/gateway.crt"
__kluster_monitoring_rules_file: "{{ kluster_monitoring_dir }}/alerts.yml"
__kluster_monitoring_url: "{{ kluster_monitoring_gateway_url | urlsplit }}"
__kluster_monitoring_base:
  scheme: "{{ __kluster_monitoring_url.scheme }}"
  metrics_path: "{{ __kluster_monitoring_url.path.rstrip('/') }}/metrics"
  authorization:
    credentials_file: "{{ __kluster_monitoring_key_file }}"
  static_configs:
    - targets: ["{{ __kluster_monitoring_url.netloc }}"]
# The rules select by the job's name, so a site cannot change it.
__kluster_monitoring_entries:
  rule_files: "{{ __kluster_monitoring_rules_file }}"
  scrape_configs: >-
    {{ {'job_name': 'kluster'} | combine(
         __kluster_monitoring_base,
         {'tls_config': {'ca_file': __kluster_monitoring_ca_file} } if kluster_monitoring_ca else {},
         kluster_monitoring_job, {'job_name': 'kluster'}, recursive=true) }}
