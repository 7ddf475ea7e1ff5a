#!/bin/bash
# `namespace.sh DIR NAME` does what a cluster's admin would for a team, on the test node: a restricted
# namespace, a free volume, and an account that has nothing but a Role. DIR/NAME.conf is its kubeconfig.
set -euo pipefail
folder=$1 name=$2
admin() { "$folder/bin/kubectl" --kubeconfig="$folder/admin.conf" --cache-dir="$folder/cache" "$@"; }

mkdir -p "$folder/volumes/$name"
admin create --filename=- >/dev/null <<END
apiVersion: v1
kind: Namespace
metadata:
  name: $name
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: team, namespace: $name}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: team, namespace: $name}
rules:
  - apiGroups: ["", apps, networking.k8s.io, rbac.authorization.k8s.io]
    resources: [pods, pods/log, pods/exec, pods/portforward, secrets, services, serviceaccounts, events,
                persistentvolumeclaims, deployments, ingresses, roles, rolebindings]
    verbs: [create, delete, get, list, patch, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: team, namespace: $name}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: team}
subjects: [{kind: ServiceAccount, name: team, namespace: $name}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $name}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 5Gi}
  claimRef: {namespace: $name, name: kluster-state}
  local: {path: $folder/volumes/$name}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]
END
admin --namespace="$name" wait --for=create serviceaccount/default >/dev/null

umask 077
cat >"$folder/$name.conf" <<END
apiVersion: v1
kind: Config
current-context: team
contexts: [{name: team, context: {cluster: test, user: team, namespace: $name}}]
clusters:
  - name: test
    cluster:
      server: $(admin config view --output='jsonpath={.clusters[0].cluster.server}')
      certificate-authority-data: $(base64 --wrap=0 "$folder/node.crt")
users: [{name: team, user: {token: $(admin --namespace="$name" create token team --duration=12h)}}]
END
