---
__kluster_client_config_file: "{{ kluster_client_config_dir }}/kluster.yaml"
__kluster_client_ca_file: "{{ kluster_client_config_dir }}/kluster-ca.pem"
__kluster_client_config:
  gateway: "{{ kluster_client_gateway_url }}"
  ca-file: "{{ __kluster_client_ca_file if kluster_client_ca else none }}"
  proxy-address: "{{ kluster_client_proxy_address or none }}"
  retention: "{{ kluster_client_retention or none }}"
# The command reads the config just written, and no token but the saved one.
__kluster_client_env:
  DASK_CONFIG: "{{ kluster_client_config_dir }}"
  KLUSTER_TOKEN: ""
