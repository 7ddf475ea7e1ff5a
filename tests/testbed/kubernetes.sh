#!/bin/bash
# Starts or stops a Kubernetes of one node for the tests. Run it as root, with cgroup v1:
#   tests/testbed/kubernetes.sh start DIR
# DIR/admin.conf is then an admin's kubeconfig, and DIR/bin holds kubectl. It needs micromamba,
# iptables, runc and openssl, and fetches the rest into KLUSTER_TEST_KUBERNETES_TOOLS.
set -euo pipefail

if [ $# != 2 ] || [[ ! $1 =~ ^(start|stop)$ ]]; then
  echo "usage: $0 start|stop DIR" >&2
  exit 2
fi
here=$(dirname "$(realpath "$0")")/kubernetes
folder=$(realpath -m "$2")
tools=${KLUSTER_TEST_KUBERNETES_TOOLS:-$here/../../../.cache/kubernetes-1.34}
tools=$(realpath -m "$tools")
# shellcheck source=kubernetes/common.sh
source "$here/common.sh"

fetch() {
  mkdir -p "$tools"
  micromamba create --yes --quiet --prefix "$tools/env" --channel conda-forge \
    kubernetes-{server,node,client}=1.34.3 etcd
  # Unpacked and not installed, or Debian would start a containerd for the whole machine.
  (cd "$tools" && apt-get download --quiet containerd containernetworking-plugins)
  for package in "$tools"/*.deb; do dpkg --extract "$package" "$tools/debs"; done
  touch "$tools/fetched"
}

has_first_process() { pgrep --parent "$1" >"$folder/init.pid"; }
is_ready() { [ -e "$folder/ready" ] || ! kill -0 "$(<"$folder/init.pid")"; }
link_is_gone() { ! ip link show "$link"; }

start() {
  link_is_gone &>/dev/null || { echo "a test node is running already" >&2; exit 1; }
  [ -e "$tools/fetched" ] || fetch
  install -d -m 755 "$folder/bin"
  ln -sf "$tools/env/bin/kubectl" "$folder/bin"
  # The kubelet and kube-proxy change the firewall, mounts and sysctls of wherever they run.
  setsid unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    "$here/node.sh" "$folder" "$tools" </dev/null &>"$folder/node.log" &
  within 30 has_first_process $!

  # One link joins this machine to the node, its pods and its services. Nothing leads further.
  ip link add "$link" type veth peer name uplink netns "$(<"$folder/init.pid")"
  ip address add "$outside/30" dev "$link"
  ip link set "$link" up
  for range in "$pods" "$services"; do ip route add "$range" via "$inside"; done
  within 300 is_ready
  [ -e "$folder/ready" ] || { cat "$folder/node.log" >&2; exit 1; }
}

remove_cgroups() { find /sys/fs/cgroup/*/ -depth -type d -path "*/$cgroup*" -delete; }

stop() {
  [ -e "$folder/init.pid" ] || return 0
  local first
  first=$(<"$folder/init.pid")
  # The first process of a pid namespace takes all the others with it.
  if grep -qsF "$folder" "/proc/$first/cmdline"; then kill -KILL "$first"; fi
  within 60 link_is_gone
  within 60 remove_cgroups
  rm -f "$folder/init.pid" "$folder/ready"
}

"$1"
