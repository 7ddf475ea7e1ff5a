---
kluster_kubernetes_state: present
kluster_kubernetes_purge: "{{ kluster_gateway_purge | default(false) }}"

kluster_kubernetes_kubectl: kubectl
kluster_kubernetes_kubeconfig: ""
kluster_kubernetes_context: ""
kluster_kubernetes_namespace: ""
kluster_kubernetes_service_account: ""

kluster_kubernetes_image: "{{ kluster_image_references.gateway | default('') }}"
kluster_kubernetes_proxy_image: "{{ kluster_kubernetes_image }}"
kluster_kubernetes_pull_secrets: []
kluster_kubernetes_resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {cpu: "1", memory: 1Gi}
kluster_kubernetes_pod_spec: {}
kluster_kubernetes_storage_class: ""
kluster_kubernetes_storage_size: 5Gi

kluster_kubernetes_host: ""
kluster_kubernetes_port: 8000
kluster_kubernetes_service_type: ClusterIP
kluster_kubernetes_service_annotations: {}
kluster_kubernetes_tls_cert: ""
kluster_kubernetes_tls_key: ""

kluster_kubernetes_ingress_host: ""
kluster_kubernetes_ingress_class: ""
kluster_kubernetes_ingress_tls_secret: ""
kluster_kubernetes_ingress_annotations:
  nginx.ingress.kubernetes.io/backend-protocol: HTTPS

kluster_kubernetes_layers: []
kluster_kubernetes_config: {}
kluster_kubernetes_files: {}

kluster_kubernetes_timeout: 300
kluster_kubernetes_login_user: ""
kluster_kubernetes_verify_spec: {}

kluster_kubernetes_backup_dir: "{{ kluster_gateway_backup_dir | default(lookup('ansible.builtin.env', 'HOME') ~ '/kluster-backups') }}"
kluster_kubernetes_restore_file: "{{ kluster_gateway_restore_file | default('') }}"
kluster_kubernetes_runs_on: "{{ inventory_hostname }}"
