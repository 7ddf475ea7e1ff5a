---
__kluster_kubernetes_target:
  kubectl: "{{ kluster_kubernetes_kubectl }}"
  kubeconfig: "{{ kluster_kubernetes_kubeconfig }}"
  context: "{{ kluster_kubernetes_context }}"
  namespace: "{{ kluster_kubernetes_namespace }}"
# The same, for describe and scrape, which run in another host's play.
__kluster_kubernetes_other: "{{ hostvars[kluster_kubernetes_runs_on] }}"
__kluster_kubernetes_other_target:
  kubectl: "{{ __kluster_kubernetes_other.kluster_kubernetes_kubectl | default(kluster_kubernetes_kubectl) }}"
  kubeconfig: "{{ __kluster_kubernetes_other.kluster_kubernetes_kubeconfig | default(kluster_kubernetes_kubeconfig) }}"
  context: "{{ __kluster_kubernetes_other.kluster_kubernetes_context | default(kluster_kubernetes_context) }}"
  namespace: "{{ __kluster_kubernetes_other.kluster_kubernetes_namespace | default(kluster_kubernetes_namespace) }}"
__kluster_kubernetes_store_program: [python, -c, "{{ lookup('ansible.builtin.file', 'store.py') }}"]
__kluster_kubernetes_inner_port: 8443

# Addresses, not names: they hold with no DNS. In check mode a new Service has none yet.
__kluster_kubernetes_addresses:
  kluster: "{{ __kluster_kubernetes_objects['service/kluster'].spec.clusterIP | default('192.0.2.1') }}"
  kluster-gateway: "{{ __kluster_kubernetes_objects['service/kluster-gateway'].spec.clusterIP | default('192.0.2.2') }}"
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
  {{ {} if 'security.openshift.io/v1' in __kluster_kubernetes_found.api_versions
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

# A pod that waits for one command. If the run is cut off, it ends by itself.
__kluster_kubernetes_idle: [python, -c, "import time; time.sleep({{ kluster_kubernetes_timeout | int + 3600 }})"]
__kluster_kubernetes_temporary: {restartPolicy: Never, terminationGracePeriodSeconds: 1}

# What should be there. Files are in base64.
__kluster_kubernetes_files: "{{ __kluster_kubernetes_made.stdout | from_json }}"
__kluster_kubernetes_secrets: "{{ __kluster_kubernetes_files }}"
__kluster_kubernetes_pods: "{{ lookup('ansible.builtin.template', 'pods.yml.j2') | from_yaml }}"

# What read.yml has found.
__kluster_kubernetes_objects: "{{ __kluster_kubernetes_found.objects }}"
__kluster_kubernetes_kept:
  gateway: "{{ __kluster_kubernetes_objects['secret/kluster-gateway'].data | default({}) }}"
  proxy: "{{ __kluster_kubernetes_objects['secret/kluster-proxy'].data | default({}) }}"
  previous: "{{ __kluster_kubernetes_objects['secret/kluster-previous'].data | default({}) }}"
__kluster_kubernetes_deployed: >-
  {{ dict(__kluster_kubernetes_objects.values() | selectattr('kind', 'eq', 'Deployment')
          | map(attribute='metadata.name') | map('replace', 'kluster-', '')
          | zip(__kluster_kubernetes_objects.values() | selectattr('kind', 'eq', 'Deployment') | map(attribute='spec.template'))) }}
__kluster_kubernetes_deployed_image: "{{ __kluster_kubernetes_deployed.gateway.spec.containers[0].image | default('') }}"
__kluster_kubernetes_ready: "{{ __kluster_kubernetes_objects['deployment/kluster-gateway'].status.readyReplicas | default(0) > 0 }}"
__kluster_kubernetes_offline: "{{ not __kluster_kubernetes_ready }}"

# The Secret kluster-previous has the previous release's files, less these keys, which no rollback changes.
__kluster_kubernetes_keys: [inner.crt, inner.key, proxy.key]
# It also has that release's pod templates, and a mark until the next one has come up.
__kluster_kubernetes_previous_pods: "{{ __kluster_kubernetes_kept.previous['.pods'] | default('{}' | b64encode) | b64decode | from_json }}"
__kluster_kubernetes_previous_image: "{{ __kluster_kubernetes_previous_pods.gateway.spec.containers[0].image | default('') }}"
__kluster_kubernetes_can_go_back: "{{ __kluster_kubernetes_previous_image not in ['', __kluster_kubernetes_deployed_image] }}"
__kluster_kubernetes_cut_off: "{{ '.upgrading' in __kluster_kubernetes_kept.previous }}"
