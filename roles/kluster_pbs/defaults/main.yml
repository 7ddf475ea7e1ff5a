---
kluster_pbs_bin_dir: /opt/pbs/bin
kluster_pbs_conf: ""
kluster_pbs_queue: ""
kluster_pbs_account: ""
kluster_pbs_directives: []
