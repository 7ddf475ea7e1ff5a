---
# Copy this folder, change the values, and run:
#   ansible-playbook -i MY_COPY playbooks/site.yml
kluster_gateway:
  hosts:
    gateway.example.org: # An access point: it runs a schedd.
kluster_htcondor:
  children:
    kluster_gateway:
kluster_environment:
  children:
    kluster_gateway:
kluster_image: # Empty here. A host with podman would build containers: see docs/admins/build-images.md.
kluster_kubernetes: # Empty here.
kluster_monitoring: # Empty here. A host with Prometheus would watch the gateway: see docs/admins/monitor.md.
kluster_client:
  hosts:
    login[1:2].example.org:

all:
  vars:
    ansible_become: true
    kluster_gateway_host: gateway.example.org # As login and execute nodes reach it.
    kluster_gateway_user_group: hpc-users # Their jobs are submitted as themselves.
    kluster_gateway_verify_user: alice # One of them, for a test computation.
    kluster_environment_dir: /shared/apps/kluster # Execute nodes must see it, or else offer an image.
    kluster_htcondor_account: group_physics
    kluster_htcondor_requirements: OpSysMajorVer >= 9 # The machines on which that environment runs.
    kluster_gateway_config:
      backends: {local: {}}
      defaults:
        scheduler: {backend: local} # On the access point, where no eviction ends a cluster.
      limits:
        per_user: {clusters: 3, cores: 64, memory: 256GiB, gpus: 4}
      auth:
        admins: [root]
