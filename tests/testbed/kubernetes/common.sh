# shellcheck shell=bash disable=SC2034
# What kubernetes.sh and node.sh agree on.
link=kluster-kube
cgroup=kluster-kube
outside=10.213.0.1
inside=10.213.0.2
pods=10.213.1.0/24
services=10.213.2.0/24

# within SECONDS COMMAND...
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || { echo "gave up waiting for: ${*:2}" >&2; return 1; }
    sleep 0.5
  done
}
