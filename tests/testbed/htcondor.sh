#!/bin/bash
# Starts or stops a private HTCondor pool on loopback for the tests. Run it as root:
#   tests/testbed/htcondor.sh start DIR; source DIR/env
# Then submit as an ordinary user, since HTCondor takes no jobs from root. All users must be able
# to enter DIR. The pool's one machine declares 16 cores, 32 GiB and two GPUs of the type a100.
#
# `start-apart` gives a pool with no shared disk: its jobs run as nobody, who can read no home.
# Both add DIR/more.conf to the pool's config, if that exists.
#
# It uses the condor_master on the PATH. If there is none, it unpacks Debian 13's HTCondor once,
# which needs mmdebstrap and patchelf. `unpack DIR` does only that, for a host with no network.
#   KLUSTER_TEST_HTCONDOR       where it is unpacked; it cannot be moved afterwards
#   KLUSTER_TEST_HTCONDOR_PORT  the pool's port; by default a free one
set -euo pipefail

if [ $# != 2 ] || [[ ! $1 =~ ^(unpack|start|start-apart|stop)$ ]]; then
  echo "usage: $0 unpack|start|start-apart|stop DIR" >&2
  exit 2
fi
folder=$(realpath -m "$2")
export CONDOR_CONFIG=$folder/condor_config

# within SECONDS COMMAND...
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}
is_closed() { ! (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
is_gone() { ! grep -qs '^[0-9]* (condor_master) [^Z]' "/proc/$1/stat"; }
is_ready() {
  local kinds
  kinds=$("$release/bin/condor_status" -any -af MyType 2>/dev/null) || return
  [[ $kinds = *Machine* && $kinds = *Scheduler* && $kinds = *Negotiator* ]]
}

# The programs are pointed at Debian 13's own loader and libraries, so they run on Debian 12 too.
unpack() (
  prefix=${1:-$folder}
  install -d -m 755 "$prefix"
  exec 9<"$prefix" && flock 9
  [ ! -e "$prefix/unpacked" ] || exit 0
  rm -rf "${prefix:?}/root"
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | awk 'NR == 1')
  mmdebstrap --quiet --variant=extract --include=condor trixie "$prefix/root" "$mirror"
  usr=$prefix/root/usr
  libraries=$usr/lib/$(uname -m)-linux-gnu
  for program in "$usr"/{bin,sbin,libexec/condor}/condor_*; do
    if [ ! -L "$program" ] && loader=$(patchelf --print-interpreter "$program" 2>/dev/null); then
      patchelf --set-interpreter "$libraries/$(basename "$loader")" "$program"
      patchelf --force-rpath --set-rpath "$libraries:$usr/lib:$usr/lib/condor" "$program"
    fi
  done
  touch "$prefix/unpacked"
)

configure() {
  local port=${KLUSTER_TEST_HTCONDOR_PORT:-} program
  until [ "$port" ]; do
    port=$((17000 + RANDOM % 3000))
    is_closed $port || port=
  done
  install -d -m 755 "$folder" "$folder/bin"
  install -d -m 755 -o daemon -g daemon "$folder"/{execute,lock,log,run,spool}
  # Debian 13's other programs lie beside HTCondor's, and must stay off the PATH.
  for program in "$release"/{bin,sbin}/condor_*; do ln -sf "$program" "$folder/bin"; done
  printf 'export CONDOR_CONFIG=%q PATH=%q:$PATH\n' "$CONDOR_CONFIG" "$folder/bin" >"$folder/env"
  cat >"$folder/gpus" <<'END'
DetectedGPUs = "GPU-0a0a0a0a, GPU-1b1b1b1b"
GPU_0a0a0a0a = [ id = "GPU-0a0a0a0a"; DeviceName = "NVIDIA A100-SXM4-40GB"; Capability = 8.0 ]
GPU_1b1b1b1b = [ id = "GPU-1b1b1b1b"; DeviceName = "NVIDIA A100-SXM4-40GB"; Capability = 8.0 ]
END
  {
    echo "RELEASE_DIR = $release"
    echo "LOCAL_DIR = $folder"
    echo "CONDOR_IDS = $(id -u daemon).$(id -g daemon)"
    echo "SHARED_PORT_PORT = $port"
    cat <<'END'
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCK = $(LOCAL_DIR)/lock
RUN = $(LOCAL_DIR)/run
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD, STARTD

# Loopback only. A caller is known by the owner of a file that it makes.
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = $(CONDOR_HOST):$(SHARED_PORT_PORT)
COLLECTOR_NAME = kluster-test
UID_DOMAIN = localhost
FILESYSTEM_DOMAIN = localhost
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_PASSWORD_DIRECTORY = $(RUN)
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(RUN)/POOL
ALLOW_READ = *
ALLOW_WRITE = *@localhost
ALLOW_DAEMON = condor@*, daemon@localhost, root@localhost
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)

# It sends no mail or reports, and changes none of the host's sysctls, cgroups or mounts.
CONDOR_ADMIN =
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
SENDMAIL = /bin/true
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = false
# The plugins for URLs are not unpacked to run, and each job would wait to hear that.
ENABLE_URL_TRANSFERS = false

NUM_CPUS = 16
MEMORY = 32768
use FEATURE : PartitionableSlot
use POLICY : Hold_If_Memory_Exceeded
MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat $(LOCAL_DIR)/gpus
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES=/CUDA// GPU_DEVICE_ORDINAL=/(CUDA|OCL)//
ENVIRONMENT_VALUE_FOR_UnAssignedGPUs = 10000
MachineMaxVacateTime = 10

# Seconds, where a real pool has minutes.
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
POLLING_INTERVAL = 1
UPDATE_INTERVAL = 2
STARTER_UPDATE_INTERVAL = 2
STARTER_INITIAL_UPDATE_INTERVAL = 2
PROCD_MAX_SNAPSHOT_INTERVAL = 2
END
    printf '%s\n' "$@"
    [ ! -e "$folder/more.conf" ] || cat "$folder/more.conf"
  } >"$CONDOR_CONFIG"
  chmod 644 "$CONDOR_CONFIG" "$folder"/{env,gpus}
}

# start SETTING...
start() {
  if release=$(command -v condor_master); then
    release=$(dirname "$(dirname "$(realpath "$release")")")
  else
    release=${KLUSTER_TEST_HTCONDOR:-/var/tmp/kluster-test-htcondor}
    unpack "$release"
    release+=/root/usr
  fi
  configure "$@"
  env -i CONDOR_CONFIG="$CONDOR_CONFIG" PATH=/usr/sbin:/usr/bin:/sbin:/bin \
    "$release/sbin/condor_master" -pidfile "$folder/run/master.pid" </dev/null
  within 60 is_ready || { echo "HTCondor did not start; its logs are in $folder/log" >&2; exit 1; }
}

start-apart() {
  start "STARTER_ALLOW_RUNAS_OWNER = false" {STARTD,STARTER}".FILESYSTEM_DOMAIN = apart"
}

stop() {
  local master
  master=$(cat "$folder/run/master.pid" 2>/dev/null) || return 0
  is_gone "$master" || kill -QUIT "$master" # SIGTERM would wait for the jobs.
  within 60 is_gone "$master"
  rm -f "$folder/run/master.pid"
}

"$1"
