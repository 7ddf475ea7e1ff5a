#!/bin/bash
# Three hosts with systemd and sshd, on a bridge with no route out. They share /home and /shared.
# Run it as root, then `ssh -F DIR/ssh_config gateway` (or controller, compute):
#   hosts.sh up DIR IMAGE | reboot DIR HOST | down DIR
# KLUSTER_TEST_HOSTS=1 to 9 gives another such site, beside the first.
set -euo pipefail

if [ $# -lt 2 ] || [[ ! $1 =~ ^(up|reboot|down)$ ]]; then
  echo "usage: $0 up DIR IMAGE | reboot DIR HOST | down DIR" >&2
  exit 2
fi
folder=$(realpath -m "$2")
site=${KLUSTER_TEST_HOSTS:-}
bridge=kluster${site:-0}
subnet=10.213.$((54 + ${site:-0}))
declare -A address=([gateway]=$subnet.2 [controller]=$subnet.3 [compute]=$subnet.4)

write_settings() {
  install -d -m 755 "$folder" "$folder/home" "$folder/shared"
  ssh-keygen -q -t ed25519 -N '' -f "$folder/id"
  echo "127.0.0.1 localhost" >"$folder/etc_hosts"
  for host in "${!address[@]}"; do
    echo "${address[$host]} $host" >>"$folder/etc_hosts"
    echo "Host $host"
    echo "  HostName ${address[$host]}"
  done >"$folder/ssh_config"
  cat >>"$folder/ssh_config" <<END
Host *
  # Without the bridge this address is gone, so ssh cannot stray onto another network.
  BindAddress $subnet.1
  User root
  IdentitiesOnly yes
  IdentityFile "$folder/id"
  UserKnownHostsFile "$folder/known_hosts"
  StrictHostKeyChecking accept-new
  ConnectTimeout 10
  LogLevel ERROR
END
}

plug_in() {
  local space=kluster$site-$1 port=kl$site-$1
  ip netns add "$space"
  ip link add "$port" master $bridge up type veth peer name eth0 netns "$space"
  printf '%s\n' "address add ${address[$1]}/24 dev eth0" "link set eth0 up" "link set lo up" |
    ip -netns "$space" -batch -
}

# Without SYS_ADMIN, systemd ignores the units' sandboxing instead of applying it.
boot() {
  podman --runtime=runc run --detach --pull=never --name="kluster$site-$1" --hostname="$1" \
    --systemd=always --cap-add=SYS_ADMIN,AUDIT_WRITE --device=/dev/fuse \
    --ulimit="nofile=$(ulimit -Hn)" --ulimit=nproc=8192 \
    --network="ns:/run/netns/kluster$site-$1" --no-hosts --volume="$folder/etc_hosts:/etc/hosts:ro" \
    --volume="$folder/id.pub:/root/.ssh/authorized_keys:ro" \
    --volume="$folder/home:/home" --volume="$folder/shared:/shared" \
    "$2" /sbin/init >/dev/null
}

await() {
  local deadline=$((SECONDS + 60))
  until ssh -n -F "$folder/ssh_config" "$1" systemctl is-system-running 2>&1 | grep -qE 'running|degraded'; do
    ((SECONDS < deadline)) || { echo "$1 did not boot; see podman logs kluster$site-$1" >&2; exit 1; }
    sleep 0.5
  done
}

up() {
  down
  write_settings
  ip link add $bridge up type bridge
  ip address add $subnet.1/24 dev $bridge
  for host in "${!address[@]}"; do
    plug_in "$host"
    boot "$host" "$1"
  done
  for host in "${!address[@]}"; do await "$host"; done
}

reboot() {
  podman --runtime=runc restart --time=30 "kluster$site-$1" >/dev/null
  await "$1"
}

down() {
  for host in "${!address[@]}"; do
    podman rm --force --ignore --time=0 "kluster$site-$host" >/dev/null
    [ ! -e "/sys/class/net/kl$site-$host" ] || ip link delete "kl$site-$host"
    [ ! -e "/run/netns/kluster$site-$host" ] || ip netns delete "kluster$site-$host"
  done
  [ ! -e /sys/class/net/$bridge ] || ip link delete $bridge
  # Only from a folder that `up` has filled.
  [ ! -e "$folder/id.pub" ] || rm -rf "${folder:?}"/{home,shared,id,id.pub,etc_hosts,ssh_config,known_hosts}
}

"$1" "${@:3}"
