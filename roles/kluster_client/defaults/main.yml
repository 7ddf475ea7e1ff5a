---
kluster_client_state: present
kluster_client_gateway_host: ""
kluster_client_gateway_url: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_url | default('') }}"
kluster_client_ca: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_certificate | default('') }}"
kluster_client_pythons: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_pythons | default({}) }}"
kluster_client_proxy_address: ""
kluster_client_retention: ""
kluster_client_token: ""
kluster_client_config_dir: /etc/dask
kluster_client_bin_dir: /usr/local/bin
kluster_client_module_dir: ""
kluster_client_kernel_dir: "{{ __kluster_client_share }}/jupyter/kernels"
kluster_client_jupyterlab: true
kluster_client_jupyterlab_spec: {}
