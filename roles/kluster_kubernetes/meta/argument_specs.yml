---
argument_specs:
  main:
    short_description: Run the gateway in a Kubernetes namespace
    description:
      - Runs on any host that has kubectl. Kluster is installed there, to check the config and to make keys.
      - When the image changes, the previous release is kept. It is put back if the new one does not come up.
      - It touches nothing outside the namespace, which must exist.
      - Sets C(kluster_gateway_url), C(kluster_gateway_certificate) and C(kluster_gateway_login_token) for C(kluster_client).
    options:
      kluster_kubernetes_state:
        description: C(absent) removes the gateway, and with it every cluster. C(unchanged) does nothing.
        type: str
        choices: [present, absent, unchanged]
        default: present
      kluster_kubernetes_purge:
        description: With C(absent), also delete the volume that has the store, the logs and the issuer's key.
        type: bool
        default: "{{ kluster_gateway_purge | default(false) }}"
      kluster_kubernetes_kubectl: &kubectl
        description: The program, such as C(oc), or its path.
        type: str
        default: kubectl
      kluster_kubernetes_kubeconfig: &kubeconfig
        description: Its kubeconfig on that host, if that is not its default.
        type: str
        default: ""
      kluster_kubernetes_context: &context
        description: The kubeconfig's context, if that is not the current one.
        type: str
        default: ""
      kluster_kubernetes_namespace: &namespace
        description: Required. A namespace holds one gateway, and all of its clusters.
        type: str
        default: ""
      kluster_kubernetes_service_account:
        description: An account that has the gateway's rights already. Without it, the role makes one, with a Role.
        type: str
        default: ""
      kluster_kubernetes_image:
        description: The gateway's image. The default is the one that C(kluster_image) has built.
        type: str
        default: "{{ kluster_image_references.gateway | default('') }}"
      kluster_kubernetes_proxy_image:
        description: The same, unless you hold it back, since a new proxy cuts Dask's clients.
        type: str
        default: "{{ kluster_kubernetes_image }}"
      kluster_kubernetes_pull_secrets: &pull_secrets
        description: For the gateway's image, and for every job's.
        type: list
        elements: str
        default: []
      kluster_kubernetes_resources: &resources
        description: The requests and limits of the gateway, and of the proxy.
        type: dict
        default:
          requests: {cpu: 100m, memory: 256Mi}
          limits: {cpu: "1", memory: 1Gi}
      kluster_kubernetes_pod_spec: &pod_spec
        description: Laid over the spec of the role's own pods, as for a nodeSelector or another uid.
        type: dict
        default: {}
      kluster_kubernetes_storage_class: &storage_class
        description: For the gateway's volume, if not the default. SQLite needs working locks, so avoid NFS.
        type: str
        default: ""
      kluster_kubernetes_storage_size: &storage_size
        description: That volume's size.
        type: str
        default: 5Gi
      kluster_kubernetes_host:
        description: The name or address under which users reach the Service. The default is its address in the cluster.
        type: str
        default: ""
      kluster_kubernetes_port:
        description: The one public port. With C(NodePort) it is the node port too, so choose one of that range.
        type: int
        default: 8000
      kluster_kubernetes_service_type:
        description: How the Service is exposed. Any but C(ClusterIP) needs the host.
        type: str
        choices: [ClusterIP, NodePort, LoadBalancer]
        default: ClusterIP
      kluster_kubernetes_service_annotations:
        description: For a load balancer, which must pass TCP through.
        type: dict
        default: {}
      kluster_kubernetes_tls_cert:
        description: The site's certificate for that host, and its chain, as PEM text. Without it, the role makes one.
        type: str
        default: ""
      kluster_kubernetes_tls_key:
        description: That certificate's key, as PEM text. Keep it in Ansible Vault.
        type: str
        no_log: true
        default: ""
      kluster_kubernetes_ingress_host:
        description: Adds an Ingress for the API and dashboards. Dask's own traffic still goes to the Service.
        type: str
        default: ""
      kluster_kubernetes_ingress_class:
        description: Its class, if not the default.
        type: str
        default: ""
      kluster_kubernetes_ingress_tls_secret:
        description: The Secret with its certificate. Without it, the controller's default is used.
        type: str
        default: ""
      kluster_kubernetes_ingress_annotations:
        description: They must tell the controller that the Service speaks HTTPS.
        type: dict
        default:
          nginx.ingress.kubernetes.io/backend-protocol: HTTPS
      kluster_kubernetes_layers:
        description: Parts of the site config from other roles, such as C(kluster_image_settings).
        type: list
        elements: dict
        default: []
      kluster_kubernetes_config:
        description: Keys of the site config (docs/reference/site-config.md), laid over all the rest.
        type: dict
        default: {}
      kluster_kubernetes_files:
        description: Text by file name, put beside the config, as for an issuer's C(public_key_file).
        type: dict
        default: {}
      kluster_kubernetes_timeout: &timeout
        description: Seconds for each pod to start, and for the computation of C(verify.yml).
        type: int
        default: 300
      kluster_kubernetes_login_user:
        description: A user for whom to set C(kluster_gateway_login_token).
        type: str
        default: ""
      kluster_kubernetes_verify_spec: &verify_spec
        description: The spec of the cluster that C(verify.yml) computes on.
        type: dict
        default: {}
      kluster_kubernetes_restore_file: &restore_file
        description: >-
          A backup on Ansible's own machine. The entry point C(main) restores it only onto a volume that has no store.
        type: str
        default: "{{ kluster_gateway_restore_file | default('') }}"

  verify:
    short_description: Compute on a real cluster of pods
    description:
      - If the computation crashes in the run that changed the image, the previous release is put back.
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_timeout: *timeout
      kluster_kubernetes_verify_spec: *verify_spec
      kluster_kubernetes_resources: *resources
      kluster_kubernetes_pod_spec: *pod_spec
      kluster_kubernetes_pull_secrets: *pull_secrets

  backup:
    short_description: Bring a backup of the gateway to Ansible's own machine
    description:
      - The gateway goes on.
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_backup_dir:
        description: The folder on Ansible's own machine that backups go to.
        type: str
        default: "{{ kluster_gateway_backup_dir | default(lookup('ansible.builtin.env', 'HOME') ~ '/kluster-backups') }}"

  restore:
    short_description: Restore a backup
    description:
      - The gateway restarts, and its proxy goes on. A lost claim is created again.
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_restore_file: *restore_file
      kluster_kubernetes_timeout: *timeout
      kluster_kubernetes_storage_class: *storage_class
      kluster_kubernetes_storage_size: *storage_size

  rollback:
    short_description: Go back to the release before the last change of image
    description:
      - It fails if there is nothing to go back to, as after a rollback.
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_timeout: *timeout
      kluster_kubernetes_storage_class: *storage_class
      kluster_kubernetes_storage_size: *storage_size

  describe:
    short_description: Learn where the gateway is, from any host's play
    description:
      - Sets C(kluster_gateway_url) and C(kluster_gateway_certificate) on the host C(kluster_kubernetes_runs_on), and changes nothing.
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_runs_on: &runs_on
        description: The host that has kubectl. Its inventory variables say how to reach the namespace.
        type: str
        default: "{{ inventory_hostname }}"

  scrape:
    short_description: Learn how to scrape the gateway, from any host's play
    description:
      - Does what C(describe) does, and also sets C(kluster_gateway_metrics_key) there, for C(kluster_monitoring).
    options:
      kluster_kubernetes_kubectl: *kubectl
      kluster_kubernetes_kubeconfig: *kubeconfig
      kluster_kubernetes_context: *context
      kluster_kubernetes_namespace: *namespace
      kluster_kubernetes_runs_on: *runs_on
