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
        target: [lint, test-compat, test-unit, test-e2e, test-release, test-node, test-race, test-oldest]
        exclude:
          - target: ${{ !inputs.full-matrix && 'test-race' || '' }}
          - target: ${{ !inputs.full-matrix && 'test-oldest' || '' }}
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
      - if: matrix.target == 'test-node'
        name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
        env:
          TEST_ARGS: ${{ matrix.target == 'test-node' && !inputs.full-matrix && '-run /manifest/smoke' || '' }}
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

  newest-kcp:
    strategy:
      fail-fast: false
      matrix:
        shards: [1, 2]
        exclude:
          - shards: ${{ !inputs.full-matrix && 2 || 0 }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/go-build
            ~/.cache/kcp-syncer-tools
          key: test-e2e-${{ hashFiles('**/go.sum', 'hack/build-*.sh') }}
          restore-keys: test-e2e-
      - name: Download kcp's newest release
        working-directory: ${{ runner.temp }}
        run: |
          tag=$(gh release list --repo kcp-dev/kcp --exclude-drafts --exclude-pre-releases --json tagName --jq '.[].tagName' | sort -V | tail -n 1)
          for program in kcp kcp-front-proxy cache-server; do
            gh release download "$tag" --repo kcp-dev/kcp --pattern "${program}_${tag#v}_linux_amd64.tar.gz" --output - | tar -xz "bin/$program"
          done
        env:
          GH_TOKEN: ${{ github.token }}
      - run: make test-e2e TEST_ARGS='-skip /v0.11'
        env:
          KCP_BIN: ${{ runner.temp }}/bin/kcp
          KCP_SHARDS: ${{ matrix.shards }}
          KUBE_SOURCE: download
          TOOL_SOURCE: download
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-newest-kcp-${{ matrix.shards }}
          path: .test/**/*.log
          include-hidden-files: true
          if-no-files-found: ignore
          retention-days: 7
