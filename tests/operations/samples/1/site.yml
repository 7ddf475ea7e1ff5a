listen: 0.0.0.0:8000
public_url: https://gateway.example.org:8000
state_dir: /var/lib/kluster
backend: slurm
run_as: sudo
sudo: {group: hpc-users, launcher: /usr/local/libexec/kluster-launcher, min_uid: 2000}
tls: {cert_file: /etc/kluster/gateway.crt, key_file: /etc/kluster/gateway.key}
command_env: {SLURM_CONF: /etc/slurm/slurm.conf}
auth:
  admins: [root]
  barred: [mallory]
  issuers:
    - issuer: https://id.example.org
      audience: kluster
      accounts: {"7": alice}
      login: {client_id: kluster-cli}
defaults: {group: {queue: cpu, memory: 4GiB}, scheduler: {walltime: 24h}, environment: cpu}
allow: {queues: [cpu], accounts: ["0123"], walltime: 24h}
limits: {per_user: {clusters: 3, cores: 64, memory: 256GiB, gpus: 4}, queued_jobs: 50}
profiles:
  a100: {gpus: 1, gpu_type: a100, queue: gpu, maximum: 2, user_groups: [ml]}
environments:
  cpu: {python: /shared/kluster/cpu/bin/python, dask: 2026.7.1, python_version: "3.11"}
timers: {poll_quiet: 1m, start: 20m}
