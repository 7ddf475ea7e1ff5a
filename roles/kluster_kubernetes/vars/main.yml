---
# Followed by a verb, such as [get].
__kluster_kubernetes_cli: >-
  {{ [kluster_kubernetes_kubectl, '--namespace=' ~ kluster_kubernetes_namespace]
     + (['--kubeconfig=' ~ kluster_kubernetes_kubeconfig] if kluster_kubernetes_kubeconfig else [])
     + (['--context=' ~ kluster_kubernetes_context] if kluster_kubernetes_context else []) }}
__kluster_kubernetes_from_input: [--server-side, --force-conflicts, --field-manager=kluster, --filename=-]
__kluster_kubernetes_token: >-
  {{ __kluster_kubernetes_cli + ['exec', 'deployment/kluster-gateway', '--', 'kluster', 'gateway', 'token'] }}
__kluster_kubernetes_inner_port: 8443

# Addresses, not names: they hold with no DNS. In check mode a new Service has none yet.
__kluster_kubernetes_addresses: >-
  {{ {'kluster': '192.0.2.1', 'kluster-gateway': '192.0.2.2'} | combine(dict(__kluster_kubernetes_services.stdout_lines | map('split'))) }}
__kluster_kubernetes_inner_url: https://{{ __kluster_kubernetes_addresses['kluster-gateway'] }}:{{ __kluster_kubernetes_inner_port }}
__kluster_kubernetes_host: "{{ kluster_kubernetes_host or __kluster_kubernetes_addresses.kluster }}"

__kluster_kubernetes_base:
  listen: 0.0.0.0:{{ __kluster_kubernetes_inner_port }}
  job_url: "{{ __kluster_kubernetes_inner_url }}"
  public_url: https://{{ kluster_kubernetes_ingress_host or __kluster_kubernetes_host ~ ':' ~ kluster_kubernetes_port }}
  proxy_address: "{{ __kluster_kubernetes_host ~ ':' ~ kluster_kubernetes_port if kluster_kubernetes_ingress_host else none }}"
  state_dir: /var/lib/kluster/state
  backend: kubernetes
  run_as: self
  auth: {munge: false}
  # It owns every cluster's objects.
  command_env: {KLUSTER_OWNER_SECRET: kluster-gateway}
  defaults:
    group:
      pull_secrets: "{{ kluster_kubernetes_pull_secrets }}"
__kluster_kubernetes_asked: >-
  {{ __kluster_kubernetes_base | combine(kluster_kubernetes_layers, kluster_kubernetes_config, recursive=true) }}
# The gateway's image has Dask, so it serves where the site offers no other.
__kluster_kubernetes_site: >-
  {{ __kluster_kubernetes_asked | combine(
       {} if __kluster_kubernetes_asked.defaults.environment is defined
       else {'defaults': {'environment': {'image': kluster_kubernetes_image} } }, recursive=true) }}

# OpenShift chooses the uid and the group itself, and refuses others.
__kluster_kubernetes_ids: >-
  {{ {} if 'security.openshift.io/v1' in __kluster_kubernetes_apis.stdout_lines
     else {'runAsUser': 65532, 'fsGroup': 65532} }}
__kluster_kubernetes_pod_base:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: >-
    {{ __kluster_kubernetes_ids | combine(
         {'runAsNonRoot': true, 'seccompProfile': {'type': 'RuntimeDefault'}, 'fsGroupChangePolicy': 'OnRootMismatch'}) }}
__kluster_kubernetes_pod: "{{ __kluster_kubernetes_pod_base | combine(kluster_kubernetes_pod_spec, recursive=true) }}"
__kluster_kubernetes_container:
  resources: "{{ kluster_kubernetes_resources }}"
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# The files of the gateway and of the proxy, in base64: as they are, and as they should be.
__kluster_kubernetes_kept:
  gateway: "{{ (__kluster_kubernetes_secrets.results[0].stdout or '{}') | from_json }}"
  proxy: "{{ (__kluster_kubernetes_secrets.results[1].stdout or '{}') | from_json }}"
__kluster_kubernetes_files: "{{ __kluster_kubernetes_made.stdout | from_json }}"
