#!/usr/bin/env bash
# Runs a command beside a real one-node Kubernetes cluster, with KUBECONFIG set and some images loaded.
# Both live in new network, mount and PID namespaces, so they reach nothing outside and end together.
#
#   one-node.sh STATE_FOLDER OCI_FOLDER COMMAND...
set -euo pipefail
[ $$ -eq 1 ] || exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
state=$(realpath "$1") images=$(realpath "$2")
shift 2
node=10.88.0.1 checkout=$PWD
export KUBECONFIG=$state/kubeconfig

isolate() {
  mount --make-rshared /
  for folder in /run /var/log /var/lib/kubelet /var/lib/cni; do
    mkdir -p $folder
    mount -t tmpfs none $folder
  done
  # No namespace covers these, and the kubelet insists on writing them. It gets copies.
  for setting in /proc/sys/kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}} \
    /proc/sys/vm/{overcommit_memory,panic_on_oom}; do
    copy=$(mktemp -p /run)
    cat "$setting" >"$copy"
    mount --bind "$copy" "$setting"
  done
  ip -batch - <<END
link set lo up
link add pods type bridge
address add $node/24 dev pods
link set pods up
route add default dev pods
END
}

configure() {
  mkdir -p cni logs
  openssl genrsa -out service-accounts.pem 2048 2>/dev/null
  local token
  token=$(openssl rand -hex 16)
  echo "$token,tester,tester,system:masters" >tokens.csv
  {
    kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
    kubectl config set-credentials tester --token "$token"
    kubectl config set-context test --cluster test --user tester
    kubectl config use-context test
  } >/dev/null
  cat >cni/pods.conflist <<END
{"name": "pods", "cniVersion": "0.4.0", "plugins": [
  {"type": "bridge", "bridge": "pods", "isGateway": true,
   "ipam": {"type": "host-local", "subnet": "${node%.*}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  # The CUDA libraries that torch links to, which build-image.sh leaves out of the images.
  ctr oci spec | "$checkout/.venv/bin/python" -c '
import json, os, sys, sysconfig
spec, libraries = json.load(sys.stdin), os.path.join(sysconfig.get_path("purelib"), "nvidia")
del spec["process"]["rlimits"]
if os.path.isdir(libraries):
    inside = os.path.join("/opt/python", os.path.relpath(libraries, sys.prefix))
    spec["mounts"].append({"destination": inside, "type": "bind", "source": libraries, "options": ["rbind", "ro"]})
json.dump(spec, sys.stdout)' >base-spec.json
  cat >containerd.toml <<END
version = 2
root = "$state/containerd"
[plugins."io.containerd.grpc.v1.cri"]
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$state/cni"}
sandbox_image = "localhost/pause:test"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$state/base-spec.json"
END
  cat >kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The machine's own cgroups, firewall, resolver and disk are not the kubelet's to manage.
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
}

daemon() { "$@" >"logs/$1" 2>&1 & }

await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || { echo "error: gave up on: $*" && tail -n 20 logs/* && exit 1; } >&2
    sleep 0.5
  done
}

# Every pod needs a first process that only holds its namespaces. A sleeping busybox does that.
import_pause_image() {
  tar --create --file layer.tar --directory "$(dirname "$(command -v busybox)")" busybox
  printf '{"os": "linux", "architecture": "%s", "config": {"Entrypoint": ["/busybox", "sleep", "1000000"]},
    "rootfs": {"type": "layers", "diff_ids": ["sha256:%.64s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum layer.tar)" >pause.json
  echo '[{"RepoTags": ["localhost/pause:test"], "Config": "pause.json", "Layers": ["layer.tar"]}]' >manifest.json
  tar --create manifest.json pause.json layer.tar | ctr --namespace k8s.io images import - >/dev/null
}

start() {
  local client=(--kubeconfig kubeconfig)
  daemon containerd --config containerd.toml
  await ctr version
  tar --create --directory "$images" . | ctr --namespace k8s.io images import - >/dev/null &
  local importing=$!
  daemon etcd --data-dir etcd
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node --cert-dir certificates \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-{key,signing-key}-file=service-accounts.pem --service-account-issuer test \
    --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  daemon kube-scheduler "${client[@]}" --leader-elect=false
  daemon kube-controller-manager "${client[@]}" --leader-elect=false \
    --root-ca-file certificates/apiserver.crt --service-account-private-key-file service-accounts.pem
  daemon kube-proxy "${client[@]}" --hostname-override node --proxy-mode nftables --conntrack-max-per-core 0
  daemon kubelet "${client[@]}" --hostname-override node --node-ip $node --config kubelet.yaml \
    --root-dir "$state/kubelet"
  import_pause_image
  wait $importing
  await kubectl wait --for condition=Ready --timeout 1s node/node
  await kubectl get serviceaccount default
}

isolate
(cd "$state" && configure && start)
"$@"
