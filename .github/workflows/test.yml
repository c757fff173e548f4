# Needs no secret and no cloud, so it also runs for forks.
name: Test
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/checkout@v5
        with:
          repository: Azure/azure-resource-manager-schemas
          path: build/azure-schemas
          sparse-checkout: schemas
      - run: make lint test demo
        env:
          AZURE_SCHEMAS: ${{ github.workspace }}/build/azure-schemas

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # One test deploys with an earlier release's code.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      # The released CLI has the Python language host, so the tests start the program as `pulumi up` does.
      - uses: pulumi/actions@v7
      - run: make .venv/.dev
      # The runner's containerd, from Docker, conflicts with Ubuntu's own.
      - run: sudo apt-get remove --yes containerd.io
      # The tests have no network, so the provider is installed first.
      - run: |
          version=$(sed -n 's/^pulumi-kubernetes==//p' constraints.txt)
          sudo env "PATH=$PATH" pulumi plugin install resource kubernetes "$version"
          sudo env "PATH=$PATH" make test-cluster
