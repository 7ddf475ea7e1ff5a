---
# Written by the kluster_monitoring role. docs/admins/troubleshoot.md has each alert's causes.
groups:
  - name: kluster
    rules:
      - alert: KlusterDown
        expr: up{job="kluster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway does not answer the scrape.

      - alert: KlusterRestarting
        expr: changes(process_start_time_seconds{job="kluster"}[15m]) > 3
        labels: {severity: critical}
        annotations:
          summary: The gateway keeps restarting.

      - alert: KlusterStoreFailing
        expr: kluster_ready{part="store"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway cannot write its store.

      - alert: KlusterStateDiskLow
        expr: kluster_state_free_bytes < 500 * 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway's state disk has under 500 MiB left.

      - alert: KlusterBackendFailing
        expr: kluster_ready{part=~"backend.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A batch system does not answer the gateway.

      - alert: KlusterPollsFailing
        expr: increase(kluster_failures_total{kind="poll"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: More than 10 polls of a batch system have failed in 15 minutes.

      - alert: KlusterJobsLeft
        expr: increase(kluster_failures_total{kind="cleanup"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A cluster has ended with jobs that the gateway could not see or cancel.

      - alert: KlusterLoopSlow
        expr: kluster_loop_delay_seconds > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The control loop is more than 5 seconds late.

      - alert: KlusterSchedulersSilent
        expr: kluster_silent_clusters > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Running clusters have no link to the gateway, and do not scale.

      - alert: KlusterClustersFailing
        expr: increase(kluster_failures_total{kind="cluster"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: More than 5 clusters have failed in 15 minutes.

      - alert: KlusterJobsFailing
        expr: sum without (kind) (increase(kluster_failures_total{kind=~"submit|worker"}[15m])) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Submits or workers keep failing.

      - alert: KlusterQueueSlow
        expr: kluster_longest_pending_seconds > 4 * 3600
        labels: {severity: info}
        annotations:
          summary: A job has waited for more than 4 hours.

      - alert: KlusterGpusIdle
        expr: >-
          rate(kluster_gpu_held_seconds_total[2h]) > 0.9
          and rate(kluster_gpu_busy_seconds_total[2h]) < 0.1 * rate(kluster_gpu_held_seconds_total[2h])
        for: 30m
        labels: {severity: info}
        annotations:
          summary: GPUs are held, and busy for under a tenth of the time.
