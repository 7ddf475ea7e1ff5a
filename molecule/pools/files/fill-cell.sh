#!/bin/bash
# Debian's package makes a cell with no host and no queue: fill-cell.sh HOST adds one of each.
set -euo pipefail
cd "$(mktemp --directory)"

# change KEY VALUE: sets one line of a definition that qconf has printed.
change() { sed -E "s/^($1 +).*/\1$2/"; }

for _ in {1..60}; do qconf -sh >/dev/null 2>&1 && break || sleep 1; done
qconf -as "$1"
printf '%s\n' "name physics" "oticket 0" "fshare 0" "acl NONE" "xacl NONE" >project
qconf -Aprj project
change pe_name dask.1 </usr/share/gridengine/util/resources/pe/smp >pe
qconf -Ap pe
qconf -sq | change qname all.q | change hostlist "$1" | change slots 8 |
  change pe_list dask.1 | change load_thresholds NONE >queue
qconf -Aq queue
qconf -ssconf | change schedule_interval 0:0:1 | change schedd_job_info true >scheduler
qconf -Msconf scheduler
touch /var/lib/gridengine/filled
