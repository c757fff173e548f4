#!/usr/bin/env bash
# Builds the serving and training images into an OCI folder, with no Docker daemon and no registry.
# In place of python:slim it starts from Debian with conda-forge's Python and the tests' own torch. A build of
# torch for CUDA needs gigabytes of libraries, which stay outside: one-node.sh mounts them into every container.
#
#   build-image.sh SERVING_TAG TRAINING_TAG FOLDER
set -euo pipefail
serving=$1 training=$2 folder=$3
python=$(cat .python-version) packages=lib/python$(cat .python-version)/site-packages
torch=$(basename .venv/"$packages"/torch-[0-9]*.dist-info .dist-info)
base=localhost/tunedock-test-base:$python-${torch/+/-}

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  working=$(buildah from scratch)
  filesystem=$(buildah mount "$working")
  debootstrap --variant=minbase --include=ca-certificates trixie "$filesystem" >/dev/null
  rm -f "$filesystem"/var/cache/apt/archives/*.deb
  .venv/bin/python scripts/conda_install.py "$filesystem/opt/python" --runs-at /opt/python \
    "python $python.* *_cp${python/./}" pip
  site=$filesystem/opt/python/$packages
  cp -r .venv/"$packages"/{torch,torchgen,functorch,"$torch".dist-info} "$site"
  rm -rf "$site"/torch/{include,test}
  sed -i -E '/^Requires-Dist: (cuda-|nvidia-|triton)/d' "$site/$torch.dist-info/METADATA"
  mkdir "$site/nvidia"
  .venv/bin/python -m compileall -q -s "$filesystem" -p / "$site"/torch{,gen} >/dev/null || true
  buildah config --env PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$working"
  buildah commit --quiet --rm "$working" "$base" >/dev/null
fi

# As for a team with no checkout, the context comes from an installed wheel.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
.venv/bin/python -m tests.support.installing "$scratch"
"$scratch/venv/bin/tunedock" context "$scratch/context" >/dev/null

# build PART BASE TAG. The mount lets pip trust whatever this machine trusts, such as a package mirror.
build() {
  buildah build --quiet --isolation chroot --pull-never --layers --build-arg "BASE=$2" --tag "$3" \
    --volume /etc/ssl/certs/ca-certificates.crt:/opt/python/ssl/cacert.pem:ro \
    --file "$scratch/context/$1/Dockerfile" "$scratch/context" >/dev/null
  buildah push --quiet --disable-compression "$3" "oci:$folder:$3"
}
build serving "$base" "$serving"
# On top of the serving image, most of what it needs is installed already.
build training "$serving" "$training"
