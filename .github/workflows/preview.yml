# Comments on a pull request with its score changes and a preview of dev. `tunedock ci` sets it up.
name: Preview
on: pull_request
permissions: {}
concurrency:
  group: preview-${{ github.ref }}
  cancel-in-progress: true

jobs:
  preview:
    # A preview runs the pull request's code with an identity that can only read dev. Forks do not get it.
    if: vars.DEV_PREVIEW_CLIENT_ID && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    env:
      ARM_CLIENT_ID: ${{ vars.DEV_PREVIEW_CLIENT_ID }}
      ARM_TENANT_ID: ${{ vars.TENANT_ID }}
      PULUMI_BACKEND_URL: ${{ vars.DEV_BACKEND_URL }}
    steps:
      - uses: actions/checkout@v5
        with:
          # The merge commit, and the base that it is compared with.
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/stack
      - id: preview
        shell: bash
        run: pulumi preview --stack dev --diff --suppress-outputs --color never 2>&1 | tee "$RUNNER_TEMP/preview.txt"
      - if: ${{ !cancelled() && steps.preview.outcome != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          .venv/bin/python -m tunedock_infra.commands.preview_comment HEAD^ "$RUNNER_TEMP/preview.txt" \
            >"$RUNNER_TEMP/comment.md"
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comment.md" --edit-last --create-if-none
