---
# A Slurm site whose own nginx serves the gateway's URL, with a certificate that the site renews.
# docs/admins/put-nginx-in-front.md has nginx's side. Copy this folder, change the values, and run:
#   ansible-playbook -i MY_COPY playbooks/site.yml
kluster_gateway:
  hosts:
    gateway.example.org:
kluster_slurm:
  children:
    kluster_gateway:
kluster_environment:
  children:
    kluster_gateway:
kluster_client:
  hosts:
    login.example.org:

all:
  vars:
    ansible_become: true
    kluster_gateway_host: gateway.example.org
    kluster_gateway_user_group: hpc-users
    kluster_gateway_verify_user: alice
    kluster_environment_dir: /shared/apps/kluster
    kluster_gateway_config:
      public_url: https://dask.example.org # nginx: the API, the console and dashboards.
      proxy_address: gateway.example.org:8000 # Dask's own traffic, which nginx does not carry.
      job_url: https://gateway.example.org:8000 # Schedulers do not depend on nginx.
