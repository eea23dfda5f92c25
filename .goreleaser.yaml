version: 2
project_name: kcp-syncer
dist: bin/dist

builds:
  - id: syncer
    main: ./cmd/syncer
    binary: syncer
    goos: [linux]
    goarch: [amd64, arm64]
    # The flags are those of `make image`, so that both share Go's cache.
    env: &env [CGO_ENABLED=0]
    flags: &flags [-trimpath, -buildvcs=false]
    # In a clone with no remote GoReleaser knows no commit, so `make snapshot` tells it the version.
    ldflags: &ldflags
      - -s -w -X github.com/syncer/syncer/internal/version.stamp={{ if .IsSnapshot }}{{ envOrDefault "CHECKOUT_VERSION" "" }}{{ else }}{{ .Tag }}{{ end }}
    mod_timestamp: "{{ .CommitTimestamp }}"
  - id: plugin
    main: ./cmd/kubectl-kcp-workload
    binary: kubectl-kcp-workload
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    env: *env
    flags: *flags
    ldflags: *ldflags
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - id: syncer
    ids: [syncer]
    name_template: "syncer_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE, deploy/*.yaml, deploy/chart, examples/kustomize/kustomization.yaml]
  - id: plugin
    ids: [plugin]
    name_template: "kubectl-kcp-workload_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE]
    format_overrides:
      - goos: windows
        formats: [zip]

checksum:
  name_template: checksums.txt

# The manifest is attached to the release, and goes to no index.
krews:
  - name: kcp-workload
    ids: [plugin]
    skip_upload: true
    repository: {owner: syncer, name: syncer}
    homepage: https://github.com/syncer/syncer
    short_description: Run kcp workspaces' workloads on clusters
    description: Registers Kubernetes clusters with kcp, and binds workspaces to them.
    caveats: |
      krew installs this plugin as `kubectl kcp-workload`. For `kubectl kcp workload`, run once:
        ln -s kubectl-kcp_workload "${KREW_ROOT:-$HOME/.krew}/bin/kubectl-kcp-workload"

release:
  github: {owner: syncer, name: syncer}
  prerelease: auto
  extra_files:
    - glob: bin/dist/krew/kcp-workload.yaml
