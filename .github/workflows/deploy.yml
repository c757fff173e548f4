# Deploys main to dev, then previews prod, and deploys that once it is approved. `tunedock ci` sets it up.
name: Deploy
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
  id-token: write

jobs:
  dev:
    if: vars.DEV_CLIENT_ID
    uses: ./.github/workflows/pulumi.yml
    with:
      command: up
      stack: dev
      client-id: ${{ vars.DEV_CLIENT_ID }}
      backend: ${{ vars.DEV_BACKEND_URL }}

  prod-preview:
    if: vars.PROD_CLIENT_ID && vars.PROD_PREVIEW_CLIENT_ID
    needs: dev
    uses: ./.github/workflows/pulumi.yml
    with:
      command: preview
      stack: prod
      client-id: ${{ vars.PROD_PREVIEW_CLIENT_ID }}
      backend: ${{ vars.PROD_BACKEND_URL }}

  prod:
    needs: prod-preview
    uses: ./.github/workflows/pulumi.yml
    with:
      command: up
      stack: prod
      # Its required reviewers are the approval, and prod's identity trusts nothing else.
      environment: prod
      client-id: ${{ vars.PROD_CLIENT_ID }}
      backend: ${{ vars.PROD_BACKEND_URL }}
