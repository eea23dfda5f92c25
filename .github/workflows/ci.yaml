name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      full-matrix:
        description: Run what `make test-all` does.
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # Together these are .ci/run or, with full-matrix, `make lint test-all`.
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test-compat, test-unit, test-e2e, test-release, test-race]
        exclude:
          - target: ${{ !inputs.full-matrix && 'test-race' || '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # test-compat builds the release from history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/go-build
            ~/.cache/kcp-syncer-tools
          key: ${{ matrix.target }}-${{ hashFiles('**/go.sum', 'hack/build-*.sh') }}
          restore-keys: ${{ matrix.target }}-
      - run: make ${{ matrix.target }}
        env:
          TEST_ALL: ${{ inputs.full-matrix }}
          # Not the runner's own conda, whose packages may lag.
          KUBE_SOURCE: download
          TOOL_SOURCE: download
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.target }}
          path: .test/**/*.log
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 7
