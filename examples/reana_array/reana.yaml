# kluster run -f reana.yaml -- python row_means.py
inputs:
  files:
    - row_means.py
workflow:
  type: serial
  resources:
    dask:
      version: 2023.1.0
      number_of_workers: 2
      single_worker_memory: 2Gi
      single_worker_threads: 1
  specification:
    steps:
      - name: means
        environment: ghcr.io/dask/dask:2023.1.0
        commands:
          - python row_means.py
