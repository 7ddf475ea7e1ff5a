---
kluster_lsf_env_dir: ""
kluster_lsf_bin_dir: ""
kluster_lsf_server_dir: "{{ kluster_lsf_bin_dir and kluster_lsf_bin_dir | normpath | dirname ~ '/etc' }}"
kluster_lsf_lib_dir: "{{ kluster_lsf_bin_dir and kluster_lsf_bin_dir | normpath | dirname ~ '/lib' }}"
kluster_lsf_queue: ""
kluster_lsf_account: ""
kluster_lsf_directives: []
