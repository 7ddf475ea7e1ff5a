---
kluster_gridengine_root: /var/lib/gridengine
kluster_gridengine_cell: default
kluster_gridengine_bin_dir: "{{ kluster_gridengine_root }}/bin/lx-amd64"
kluster_gridengine_qmaster_port: 0
kluster_gridengine_execd_port: 0
kluster_gridengine_queue: ""
kluster_gridengine_account: ""
kluster_gridengine_parallel_environment: ""
kluster_gridengine_memory_resource: ""
kluster_gridengine_gpu_resource: ""
kluster_gridengine_directives: []
