---
kluster_slurm_bin_dir: ""
kluster_slurm_conf: ""
kluster_slurm_queue: ""
kluster_slurm_account: ""
