#!/usr/bin/env bash
# Builds serving/Dockerfile into an image archive, with no Docker daemon and no registry.
# In place of python:slim it starts from Debian with conda-forge's Python and CPU build of torch.
#
#   build-image.sh TAG ARCHIVE
set -euo pipefail
tag=$1 archive=$2
torch=$(sed -nE 's/^torch==([0-9.]+).*/\1/p' constraints.txt)
base=localhost/tunedock-test-base:$torch

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  working=$(buildah from scratch)
  filesystem=$(buildah mount "$working")
  debootstrap --variant=minbase --include=ca-certificates bookworm "$filesystem" >/dev/null
  rm -f "$filesystem"/var/cache/apt/archives/*.deb
  .venv/bin/python scripts/conda_install.py "$filesystem/opt/python" --runs-at /opt/python \
    python=3.11 pip "pytorch ==$torch cpu_generic*"
  buildah config --env PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$working"
  buildah commit --quiet --rm "$working" "$base" >/dev/null
fi

# The mount lets pip trust whatever this machine trusts, such as a package mirror.
buildah build --quiet --isolation chroot --pull-never --layers --build-arg "BASE=$base" --tag "$tag" \
  --volume /etc/ssl/certs/ca-certificates.crt:/opt/python/ssl/cacert.pem:ro --file serving/Dockerfile . >/dev/null
buildah push --quiet "$tag" "docker-archive:$archive:$tag"
