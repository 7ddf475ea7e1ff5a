#!/bin/bash
# The first process of the test node's namespaces. Only kubernetes.sh starts it.
set -euo pipefail
[ $$ = 1 ] || { echo "$0 must have namespaces of its own; use kubernetes.sh" >&2; exit 2; }
folder=$1 tools=$2
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
export PATH=$tools/env/bin:$tools/debs/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin
export KUBECONFIG=$folder/admin.conf KUBECACHEDIR=$folder/cache
unset {http,https}_proxy {HTTP,HTTPS}_PROXY
cd "$folder"

daemon() { "$@" &>"$1.log" & }

isolate() {
  hostname node
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/log
  # Some paths under /var/lib cannot be configured.
  mkdir -p lib/upper lib/work masks cni
  mount -t overlay -o "lowerdir=/var/lib,upperdir=$folder/lib/upper,workdir=$folder/lib/work" overlay /var/lib
  # No namespace covers these, and the kubelet writes them unless they have these values.
  while read -r name value; do
    echo "$value" >"masks/${name##*/}"
    mount --bind "masks/${name##*/}" "/proc/sys/$name"
  done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
  for controller in /sys/fs/cgroup/*/; do mkdir -p "$controller$cgroup"; done
  cp /sys/fs/cgroup/cpuset/cpuset.{cpus,mems} "/sys/fs/cgroup/cpuset/$cgroup"

  ip link set lo up
  within 30 ip address add "$inside/30" dev uplink
  ip link set uplink up
}

control_plane() {
  local token
  token=$(openssl rand -hex 16)
  umask 077
  openssl req -x509 -newkey rsa:2048 -noenc -days 7 -subj /CN=test-node -keyout node.key -out node.crt \
    -addext "subjectAltName=IP:$inside,IP:${services%0/*}1" 2>/dev/null
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >admin.conf <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://$inside:6443", certificate-authority: $folder/node.crt}}]
users: [{name: test, user: {token: "$token"}}]
END
  umask 022
  daemon etcd --data-dir=etcd --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --{bind,advertise}-address="$inside" \
    --tls-cert-file=node.crt --tls-private-key-file=node.key --token-auth-file=tokens.csv \
    --kubelet-client-certificate=node.crt --kubelet-client-key=node.key \
    --kubelet-preferred-address-types=InternalIP --authorization-mode=RBAC \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --service-account-issuer=https://test-node --service-account-{signing-,}key-file=node.key \
    --service-cluster-ip-range="$services"
  within 200 kubectl get --raw=/readyz
  local alone=(--kubeconfig=admin.conf --secure-port=0 --leader-elect=false)
  daemon kube-controller-manager "${alone[@]}" --root-ca-file=node.crt \
    --service-account-private-key-file=node.key --flex-volume-plugin-dir="$folder/plugins"
  daemon kube-scheduler "${alone[@]}"
}

node() {
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$pods"}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$folder/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[grpc]
address = "$folder/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/sandbox:1"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "$tools/debs/usr/lib/cni", conf_dir = "$folder/cni"}
END
  cat >kubelet.yml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$folder/containerd.sock
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: false}
  x509: {clientCAFile: $folder/node.crt}
authorization: {mode: AlwaysAllow}
cgroupRoot: /$cgroup
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: $folder/plugins
# With no registry, a collected image would be gone for good.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
END
  daemon containerd --config=containerd.toml
  ln -sf "$tools/debs/usr/bin/ctr" bin
  within 60 ctr --address=containerd.sock version
  /usr/bin/python3 "$(dirname "$0")/images.py" "$folder" sandbox
  daemon kubelet --config=kubelet.yml --kubeconfig=admin.conf --node-ip="$inside" \
    --root-dir="$folder/kubelet" --cert-dir="$folder/kubelet/pki"
  # Zero leaves the machine's conntrack settings as they are.
  daemon kube-proxy --kubeconfig=admin.conf --masquerade-all --oom-score-adj=0 \
    --conntrack-{max-per-core,tcp-timeout-established,tcp-timeout-close-wait}=0
  within 200 kubectl wait --for=condition=Ready node/node
  within 200 kubectl get serviceaccount default
  # Declared, with no device.
  kubectl label node node nvidia.com/gpu.product=a100
  kubectl patch node node --subresource=status --type=merge --patch \
    '{"status": {"capacity": {"nvidia.com/gpu": "2", "nvidia.com/mig-2g.10gb": "1", "amd.com/gpu": "1"}}}'
}

isolate
control_plane
node
touch ready
wait
