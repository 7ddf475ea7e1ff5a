# kluster validate examples/spec.yml
name: analysis
groups:
  cpu:
    cores: 1
    memory: 2GiB
    walltime: 00:30:00
    maximum: 4
