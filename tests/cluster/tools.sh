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

# An installed release of Pulumi is used as it is, with its Python language host.
if ! command -v pulumi-language-python >/dev/null; then
  command -v go >/dev/null || from_conda go 'go-nocgo 1.26.*'
  tests/cluster/build-pulumi.sh "$tools/pulumi"
  PATH=$tools/pulumi:$PATH
  export PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION=true
fi
