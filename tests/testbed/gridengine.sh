#!/bin/bash
# Starts or stops a private Grid Engine cell on loopback for the tests. Run it as root:
#   tests/testbed/gridengine.sh start DIR; source DIR/settings.sh
# Its commands are in DIR/commands, and work with no variables set. Users must be able to read DIR.
# They run on `login`, which may submit and no more. Those in DIR/admin run on the master's host.
#
# `fetch DIR` unpacks Debian's packages into DIR, with apt-get and a C compiler, and installs nothing.
# `start` takes them from KLUSTER_TEST_GRIDENGINE_TOOLS, and fetches them if they are not there. For a
# host with no network, copy this script and a fetched folder to it.
#
#   Hosts        localhost and node2, each with 16 slots, 64G of h_vmem and 4 of gpu
#   Resources    h_vmem (per slot, by default 1G), gpu (per job), gpu_type (a100)
#   Queues       all.q; short.q (one hour); closed.q (disabled)
#   Parallel     smp ($pe_slots); mpi ($fill_up); two_each (2 slots on each host)
set -euo pipefail

if [ $# != 2 ] || [[ ! $1 =~ ^(fetch|start|stop)$ ]]; then
  echo "usage: $0 fetch|start|stop DIR" >&2
  exit 2
fi
here=$(dirname "$(realpath "$0")")
folder=$(realpath -m "$2")
tools=$(realpath -m "${KLUSTER_TEST_GRIDENGINE_TOOLS:-$here/../../.cache/gridengine}")
[ "$1" != fetch ] || tools=$folder
PATH=$folder/admin:$PATH

# wait_for SECONDS COMMAND...
wait_for() {
  local tries=$(($1 * 10))
  until "${@:2}" &>/dev/null; do ((tries--)) && sleep 0.1 || return 1; done
}

# Installed, the packages would start a cell and a mailer, and put a qsub on everyone's PATH.
fetch() {
  mkdir -p "$tools"
  exec 9<"$tools" && flock 9
  if [ ! -e "$tools/hosts.so" ]; then
    (cd "$tools" && apt-get download --quiet=2 -o APT::Sandbox::User=root \
      gridengine-{common,client,master,exec} libjemalloc2 libhwloc15 libmunge2 libtirpc3 libdb5.3)
    for package in "$tools"/*.deb; do dpkg --extract "$package" "$tools" && rm "$package"; done
  fi
  if [ "$here/gridengine_hosts.c" -nt "$tools/hosts.so" ] && command -v cc >/dev/null ||
    [ ! -e "$tools/hosts.so" ]; then
    cc -shared -fPIC -Wl,-rpath,\$ORIGIN -o "$tools/hosts.so" "$here/gridengine_hosts.c"
  fi
  exec 9<&-
}

# Below the range from which the kernel hands out ports.
free_port() {
  local port
  until port=$((20000 + RANDOM % 6000 * 2)) &&
    ! grep -qE ":($(printf '%04X|%04X' $port $((port + 1)))) " /proc/net/tcp; do :; done
  echo $port
}

# The layout of a Grid Engine that was installed from its makers' archive.
lay_out() {
  local arch program
  arch=$(sh "$tools/usr/share/gridengine/util/arch") port=$(free_port)
  programs=$folder/bin/$arch
  mkdir -p "$folder"/{bin,lib/"$arch",admin,commands,default/common,spool/{qmaster/job_scripts,db}}
  cp -a "$tools/usr/lib/gridengine" "$programs"
  cp -a "$tools"/{,usr/}lib/*-linux-gnu/*.so* "$programs"/*.so "$tools/hosts.so" "$folder/lib/$arch"
  cp -a "$tools/usr/share/gridengine/util" "$folder"
  ln -s bin "$folder/utilbin"

  local cell="SGE_ROOT=$folder SGE_CELL=default SGE_QMASTER_PORT=$port SGE_EXECD_PORT=$((port + 1))"
  echo "export $cell PATH=$folder/commands:\$PATH" >"$folder/settings.sh"
  for program in q{acct,alter,conf,del,hold,host,mod,quota,rls,rsh,select,stat,sub} \
    sge_{qmaster,execd} spool{init,defaults.bin}; do
    printf '#!/bin/sh\n%s exec %s "$@"\n' "$cell LD_PRELOAD=$folder/lib/$arch/hosts.so" \
      "$programs/$program" >"$folder/admin/$program"
  done
  for program in "$folder"/admin/q*; do
    sed '2s/^/ON_HOST=login /' "$program" >"$folder/commands/${program##*/}"
  done
  cp "$folder/admin/qrsh" "$folder/commands" # Only jobs run it.
  chmod 755 "$folder" "$folder"/{admin,commands}/*
}

# with KEY=VALUE... copies its input, a list of settings, with those changed.
with() {
  local edits=() pair
  for pair; do edits+=(-e "s|^${pair%%=*} .*|${pair%%=*} ${pair#*=}|"); done
  sed "${edits[@]}"
}

start_master() {
  local shipped=$tools/usr/share/gridengine
  echo localhost >default/common/act_qmaster
  with admin_user=none spooling_params="$folder/spool/db" binary_path="$folder/bin" \
    qmaster_spool_dir="$folder/spool/qmaster" <"$shipped/default-bootstrap" >default/common/bootstrap
  with execd_spool_dir="$folder/spool" mailer=/bin/true administrator_mail=none min_uid=0 min_gid=0 \
    load_report_time=00:00:02 execd_params="INHERIT_ENV=false ENABLE_ADDGRP_KILL=true" \
    gid_range="$((port * 100))-$((port * 100 + 99))" \
    reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00" \
    <"$shipped/default-configuration" >draft
  spoolinit berkeleydb libspoolb "$folder/spool/db" init
  spooldefaults.bin configuration draft
  spooldefaults.bin complexes util/resources/centry
  spooldefaults.bin usersets util/resources/usersets
  spooldefaults.bin managers root
  sge_qmaster 3>&-
  wait_for 30 qconf -sh
}

# apply OPTION gives its input to qconf, which reads only files.
apply() { cat >draft && qconf "$1" draft; }

configure() {
  qconf -as localhost,login
  qconf -ah node2
  # A job's processes are told apart by a group id, and all cells' hosts share one kernel.
  echo "gid_range $((port * 100 + 100))-$((port * 100 + 199))" >node2 && qconf -Aconf node2
  qconf -ssconf | with schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 \
    schedd_job_info=true job_load_adjustments=NONE queue_sort_method=seqno | apply -Msconf
  {
    qconf -sc | with h_vmem="h_vmem MEMORY <= YES YES 1G 0"
    echo "gpu gpu INT <= YES JOB 0 0"
    echo "gpu_type gpu_type RESTRING == YES NO NONE 0"
  } | apply -Mc
  qconf -Ap util/resources/pe/smp
  qconf -Ap util/resources/pe/mpi
  with pe_name=two_each allocation_rule=2 <util/resources/pe/mpi | apply -Ap
  local order=0 queue host
  for queue in all.q:INFINITY short.q:1:00:00 closed.q:INFINITY; do
    qconf -sq | with qname="${queue%%:*}" h_rt="${queue#*:}" seq_no=$((order++)) slots=16 \
      hostlist="localhost node2" pe_list="smp mpi two_each" load_thresholds=NONE notify=00:00:10 |
      apply -Aq
  done
  qmod -d closed.q
  for host in localhost node2; do
    qconf -mattr exechost complex_values slots=16,h_vmem=64G,gpu=4,gpu_type=a100 $host
  done
}

hosts_answer() { ! qselect -qs u; }

start() {
  [ ! -e "$folder/settings.sh" ] || { echo "$folder has held a cell; name a new one" >&2; exit 1; }
  umask 022
  fetch
  lay_out
  cd "$folder"
  exec 3>&2
  trap 'stop; { echo "Grid Engine did not start:"; tail start.log spool/*/messages; } >&3' EXIT
  {
    start_master
    configure
    sge_execd 3>&-
    ON_HOST=node2 sge_execd 3>&-
    wait_for 60 hosts_answer
  } </dev/null &>start.log
  trap - EXIT
}

no_jobs() { [ -z "$(qstat -u '*')" ]; }
has_ended() { ! grep -qsF "$folder/bin" "/proc/$1/cmdline"; }

stop() {
  local file daemon
  [ -e "$folder/settings.sh" ] || return 0
  qdel -u '*' &>/dev/null || true
  wait_for 15 no_jobs ||
    cat "$folder"/spool/*/active_jobs/*/job_pid | xargs -rI@ kill -KILL -- -@ || true
  for file in "$folder"/spool/*/{execd,qmaster}.pid; do
    [ -e "$file" ] && daemon=$(<"$file") || continue
    # The cell is never started again, so nothing needs saving.
    has_ended "$daemon" || kill -KILL "$daemon"
    wait_for 10 has_ended "$daemon"
    rm "$file"
  done
}

"$1"
