# Sourced by run.sh. Installs what the cluster tests need, keeps the slow parts in $tools, and extends PATH.

packages=(containerd runc nftables busybox-static containernetworking-plugins iproute2 buildah debootstrap curl openssl)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}" >/dev/null
fi

# from_conda NAME SPEC...
from_conda() {
  local folder=$tools/$1
  shift
  if [ "$(cat "$folder/specs" 2>/dev/null)" != "$*" ]; then
    .venv/bin/python scripts/conda_install.py "$folder" "$@"
    echo "$*" >"$folder/specs"
  fi
  PATH=$PATH:$folder/bin
}
from_conda kubernetes kubernetes-{server,node,client}=1.34.3 etcd
from_conda checkers actionlint shellcheck
command -v go >/dev/null || from_conda go 'go-nocgo 1.27.*'

# Unpacked and not installed, which would start a server. Older releases of Debian have it inside `prometheus`.
[ -x "$tools/prometheus/usr/bin/promtool" ] || (
  mkdir -p "$tools/prometheus" && cd "$tools/prometheus" && apt-get update -qq
  apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
  dpkg --extract ./*.deb . && rm ./*.deb
)
PATH=$PATH:$tools/prometheus/usr/bin

# The custom resources' definitions, from the Go modules that implement them. The cluster has no way out to get them.
definitions() { go mod download -json "$1" | sed -nE 's/.*"Dir": "(.*)",/\1/p'; }
TUNEDOCK_TEST_KEDA=$(definitions github.com/kedacore/keda/v2@v2.17.2)/config/crd/bases
TUNEDOCK_TEST_PROMETHEUS=$(definitions github.com/prometheus-operator/prometheus-operator@v0.85.0)/example/prometheus-operator-crd
kuberay=$(sed -nE 's/^KUBERAY_VERSION = "(.*)"/\1/p' infra/tunedock_infra/jobs/namespace.py)
TUNEDOCK_TEST_KUBERAY=$(definitions "github.com/ray-project/kuberay/ray-operator@v$kuberay")/config/crd/bases
export TUNEDOCK_TEST_KEDA TUNEDOCK_TEST_PROMETHEUS TUNEDOCK_TEST_KUBERAY

# An installed release of Pulumi is used as it is, with its Python language host.
if ! command -v pulumi-language-python >/dev/null; then
  tests/cluster/build-pulumi.sh "$tools/pulumi"
  PATH=$tools/pulumi:$PATH
  export PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION=true
fi
