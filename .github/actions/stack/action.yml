name: Set up for a stack
description: Installs Pulumi and the infra extra, which holds no torch, and signs in to Azure with OIDC.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version-file: .python-version
        cache: pip
        cache-dependency-path: requirements.txt
    - run: |
        python -m venv .venv
        sed 's/\[train,infra\]/[infra]/' requirements.txt >requirements-ci.txt
        .venv/bin/pip install --quiet --requirement requirements-ci.txt
      shell: bash
    - uses: pulumi/actions@v7
    # Pulumi's state backend and secrets provider ignore the ARM_ variables, and use this sign-in.
    - uses: azure/login@v2
      with:
        client-id: ${{ env.ARM_CLIENT_ID }}
        tenant-id: ${{ env.ARM_TENANT_ID }}
        allow-no-subscriptions: true
    # GitHub's token expires within minutes, after which az can get no new ones. These last an hour.
    - run: |
        for resource in https://storage.azure.com https://vault.azure.net; do
          az account get-access-token --resource "$resource" --output none
        done
        sudo az aks install-cli --only-show-errors
        {
          echo "ARM_USE_OIDC=true"
          # Otherwise the state backend would ask the runner for a managed identity first, and could stop there.
          echo "AZURE_TOKEN_CREDENTIALS=AzureCLICredential"
          # These four are for kubelogin.
          echo "AAD_LOGIN_METHOD=workloadidentity"
          echo "AAD_SERVICE_PRINCIPAL_CLIENT_ID=$ARM_CLIENT_ID"
          echo "AZURE_TENANT_ID=$ARM_TENANT_ID"
          echo "AZURE_AUTHORITY_HOST=https://login.microsoftonline.com/"
          echo "PULUMI_SKIP_UPDATE_CHECK=true"
        } >>"$GITHUB_ENV"
      shell: bash
