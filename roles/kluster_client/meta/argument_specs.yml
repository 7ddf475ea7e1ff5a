---
argument_specs:
  main:
    short_description: Point a host's users at a gateway
    description:
      - Writes Dask's config key C(kluster.gateway), so that C(Cluster()) needs no arguments.
    options:
      kluster_client_state:
        description: Whether to configure or to remove.
        type: str
        choices: [present, absent]
      kluster_client_gateway_host:
        description: The host on which C(kluster_gateway) ran in this run. It supplies the next two.
        type: str
      kluster_client_gateway_url:
        description: The gateway's URL.
        type: str
      kluster_client_ca:
        description: A certificate to trust for the gateway, as PEM text.
        type: str
      kluster_client_proxy_address:
        description: HOST:PORT for Dask's own traffic, where the URL leads to an ingress that carries only HTTP.
        type: str
      kluster_client_retention:
        description: How long the records and logs of ended personal clusters are kept, such as C(90d). Empty for ever.
        type: str
      kluster_client_token:
        description: A token to save as the login of the account that Ansible runs as, unless it has one that works.
        type: str
        no_log: true
      kluster_client_config_dir:
        description: A folder that Dask reads. C(~/.config/dask) serves one user.
        type: path
      kluster_client_bin_dir:
        description: Where to link the C(kluster) command. Empty for nowhere.
        type: str
