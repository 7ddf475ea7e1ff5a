---
kluster_htcondor_bin_dir: ""
kluster_htcondor_conf: ""
kluster_htcondor_account: ""
kluster_htcondor_requirements: ""
kluster_htcondor_directives: []
