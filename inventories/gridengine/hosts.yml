---
# Copy this folder, change the values, and run:
#   ansible-playbook -i MY_COPY playbooks/site.yml
kluster_gateway:
  hosts:
    gateway.example.org: # A submit host.
kluster_gridengine:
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
    kluster_gateway_host: gateway.example.org # As login and compute nodes reach it.
    kluster_gateway_user_group: hpc-users # Their jobs run as themselves.
    kluster_gateway_verify_user: alice # One of them, for a test computation.
    kluster_environment_dir: /shared/apps/kluster # Compute nodes must see it.
    kluster_gridengine_root: /opt/sge # $SGE_ROOT, in a shell where qsub works.
    kluster_gridengine_queue: all.q
    kluster_gateway_config:
      allow:
        queues: [all.q, gpu.q]
      limits:
        per_user: {clusters: 3, cores: 64, memory: 256GiB, gpus: 4}
      auth:
        admins: [root]
