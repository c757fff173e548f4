# One Pulumi command on one stack, for deploy.yml.
name: Pulumi
on:
  workflow_call:
    inputs:
      command: {type: string, required: true}
      stack: {type: string, required: true}
      environment: {type: string, default: ""}
      client-id: {type: string, required: true}
      backend: {type: string, required: true}

jobs:
  pulumi:
    runs-on: ubuntu-24.04
    # Enough to build the vLLM image, and to copy and start a model of 140 GB.
    timeout-minutes: 360
    environment: ${{ inputs.environment }}
    # Never cancelled: an interrupted update leaves the stack locked.
    concurrency: pulumi-${{ inputs.command }}-${{ inputs.stack }}
    env:
      ARM_CLIENT_ID: ${{ inputs.client-id }}
      ARM_TENANT_ID: ${{ vars.TENANT_ID }}
      PULUMI_BACKEND_URL: ${{ inputs.backend }}
      STACK: ${{ inputs.stack }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/stack
      - if: inputs.command == 'preview'
        shell: bash
        run: |
          pulumi preview --stack "$STACK" --diff --suppress-outputs --color never 2>&1 |
            tee >(sed 's/^/    /' >>"$GITHUB_STEP_SUMMARY")
      - if: inputs.command == 'up'
        run: pulumi up --stack "$STACK" --refresh --yes --suppress-outputs
