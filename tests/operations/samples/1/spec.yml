name: analysis
idle_timeout: 2h
lease: 5m
scheduler: {memory: 1GiB, walltime: 12:00:00}
groups:
  cpu: {cores: 1, memory: 1.5G, minimum: 1, maximum: 2, nanny: false, env: {ERA: "2018"}}
  gpu: {gpus: 1, gpu_check: false, maximum: 1, resources: {licence: 1}, idle_timeout: 1m}
