---
argument_specs:
  main:
    short_description: Point a host's users at a gateway
    description:
      - Writes Dask's config key C(kluster.gateway), so that C(Cluster()) needs no arguments.
      - Offers each of the site's environments as the module C(kluster/NAME) and as a Jupyter kernel.
      - Points JupyterLab's Dask panel at Kluster.
    options:
      kluster_client_state:
        description: Whether to configure or to remove.
        type: str
        default: present
        choices: [present, absent]
      kluster_client_gateway_host:
        description: The host on which C(kluster_gateway) ran in this run, or its C(tasks_from=describe). It supplies the next three.
        type: str
        default: ""
      kluster_client_gateway_url:
        description: The gateway's URL.
        type: str
        default: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_url | default('') }}"
      kluster_client_ca:
        description: A certificate to trust for the gateway, as PEM text.
        type: str
        default: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_certificate | default('') }}"
      kluster_client_pythons:
        description: The Python of each environment to offer, by name. The first is the default module.
        type: dict
        default: "{{ hostvars[kluster_client_gateway_host].kluster_gateway_pythons | default({}) }}"
      kluster_client_proxy_address:
        description: HOST:PORT for Dask's own traffic, where the URL leads to an ingress that carries only HTTP.
        type: str
        default: ""
      kluster_client_retention:
        description: How long the records and logs of ended personal clusters are kept, such as C(90d). Empty for ever.
        type: str
        default: ""
      kluster_client_token:
        description: A token to save as the login of the account that Ansible runs as, unless it has one that works.
        type: str
        default: ""
        no_log: true
      kluster_client_config_dir:
        description: A folder that Dask reads. C(~/.config/dask) serves one user.
        type: path
        default: /etc/dask
      kluster_client_bin_dir:
        description: Where to link the C(kluster) command. Empty for nowhere.
        type: str
        default: /usr/local/bin
      kluster_client_module_dir:
        description:
          - A folder on the MODULEPATH of Lmod or Environment Modules.
          - Empty for that of the system's package, or else C(/usr/local/share/modulefiles).
        type: str
        default: ""
      kluster_client_kernel_dir:
        description: A folder of Jupyter kernels. The default is C(/usr/local/share/jupyter/kernels), or without root the account's own.
        type: str
        default: "{{ __kluster_client_share }}/jupyter/kernels"
      kluster_client_jupyterlab:
        description:
          - Whether NEW in JupyterLab's Dask panel (dask-labextension) makes a Kluster cluster. Jupyter's server needs Kluster for that.
          - A C(labextension) setting in any other file of Dask's config overrides the role's.
        type: bool
        default: true
      kluster_client_jupyterlab_spec:
        description: The spec of the panel's clusters. Every user can read it.
        type: dict
        default: {}
