# kluster run -f reana.yaml -- python analysis.py EVENTS.root
inputs:
  files:
    - analysis.py
workflow:
  type: serial
  resources:
    dask:
      number_of_workers: 2
      single_worker_memory: 2Gi
      single_worker_threads: 1
  specification:
    steps:
      - name: histograms
        commands:
          - python analysis.py EVENTS.root
outputs:
  files:
    - histograms.root
    - histograms.png
