# On the local backend the GPU is only declared. On Slurm, add the queue that has GPUs.
groups:
  io:
    memory: 1GiB
    maximum: 4
    idle_timeout: 3s
  memory:
    memory: 8GiB
    maximum: 1
    idle_timeout: 3s
  gpu:
    gpus: 1
    gpu_check: false
    maximum: 2
    idle_timeout: 3s
