---
kluster_flux_bin_dir: ""
kluster_flux_uri: ""
kluster_flux_queue: ""
kluster_flux_account: ""
