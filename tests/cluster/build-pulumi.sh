#!/usr/bin/env bash
# Compiles the Pulumi CLI and its Kubernetes provider into a folder, for machines without Pulumi's releases.
# The result has no Python language host, so it runs programs only through the Automation API.
#
#   build-pulumi.sh FOLDER      needs Go 1.27 or later
set -euo pipefail
cli_version=v3.281.0
provider_revision=v4.0.0-20260115033456-f47bc2d6f199

mkdir -p "$1"
target=$(realpath "$1")
sources=$(mktemp -d)
trap 'rm -rf "$sources"' EXIT

# compile NAME PACKAGE [LINKER_FLAGS]. Optimising would double the build, for programs that mostly wait.
compile() {
  GOGC=400 go build -gcflags='all=-N -l -dwarf=false' -ldflags="-s -w ${3:-}" -o "$target/$1.partial" "$2"
  mv "$target/$1.partial" "$target/$1"
}

# The two need different versions of the same dependencies, so each is built in its own module.
[ -x "$target/pulumi" ] || (
  mkdir "$sources/cli" && cd "$sources/cli" && go mod init cli
  go get -tool "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi@$cli_version"
  compile pulumi github.com/pulumi/pulumi/pkg/v3/cmd/pulumi \
    "-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=$cli_version"
)

[ -x "$target/pulumi-resource-kubernetes" ] || (
  mkdir "$sources/provider" && cd "$sources/provider" && go mod init provider
  library=github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider
  # Its published module lacks the generated schema that its own entry point embeds; an empty one will do.
  printf 'package main\nimport p "%s"\nfunc main() { p.Serve("kubernetes", "4.25.0", []byte("{}"), nil) }\n' \
    "$library" >main.go
  go get "$library@$provider_revision"
  compile pulumi-resource-kubernetes .
)

# The engine starts dynamic providers through this name.
printf '#!/bin/sh\nexec "$PULUMI_RUNTIME_VIRTUALENV/bin/python" -u -m pulumi.dynamic "$@"\n' \
  >"$target/pulumi-resource-pulumi-python"
chmod +x "$target/pulumi-resource-pulumi-python"
