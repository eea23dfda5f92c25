GO ?= go
TOOLS := bin/tools
SERVER_TOOLS := $(addsuffix /.done,$(addprefix $(TOOLS)/,kube kube-old kwok kcp-v0.11.0 kcp-v0.27.1))
OLDEST_KCP := $(TOOLS)/kcp-v0.26.0
LINTER := $(TOOLS)/golangci-lint
PROMTOOL := $(TOOLS)/promtool
GORELEASER := $(TOOLS)/goreleaser
ACTIONLINT := $(TOOLS)/actionlint
COREDNS := $(TOOLS)/coredns
APIDIFF := $(TOOLS)/apidiff

# Empty outside a Git checkout.
VERSION := $(shell hack/version.sh)
COMMIT_FLAGS := $(if $(VERSION),$(shell git log -1 --no-show-signature --format='-revision=%H -created=%ct'))
STAMP := -X github.com/syncer/syncer/internal/version.stamp=$(VERSION)
# Only the command line sets IMAGE, so that a stray variable in the environment pushes nothing.
IMAGE :=
ARCHS := amd64 arm64
ARCHIVE := bin/image.tar

# The most end-to-end tests that run at once. They mostly wait; beyond four for each core, one starts only when the machine is idle.
E2E_PARALLEL ?= 20
# The test servers spend much of their time collecting garbage, so they trade memory for it where there are over 20 GiB.
SERVER_GOGC ?= $(shell [ $$(($$(getconf _PHYS_PAGES) * $$(getconf PAGE_SIZE) >> 30)) -gt 20 ] && echo 400)
# Each stops trading at 4 GiB, or two old kcps would fill the machine between them.
E2E_TUNING = GOGC=$(SERVER_GOGC) SERVER_GOGC=$(SERVER_GOGC) GOMEMLIMIT=4GiB $(if $(SERVER_GOGC),GODEBUG=$(THRIFTY))
# Nobody reads the servers' memory profiles, and a stack that shrinks has to grow again.
THRIFTY := memprofilerate=0,gcshrinkstackoff=1
# As batch jobs, the many programs do not interrupt each other for every request, which halves the context switches.
E2E_TEST = $(E2E_TUNING) chrt --batch 0 $(GO) test -count=1 -parallel $(E2E_PARALLEL)
# The namespace takes the network with it, and the test its servers, also after an interrupt.
ISOLATED_TEST = PATH=$$PATH:/usr/sbin:/sbin $(GO) test -count=1 -timeout 90m -v -exec 'unshare --map-root-user --net'
NODES := Simulated Real
TEST_ARGS ?=
DEMO_ARGS ?=
BENCH_ARGS ?=

.DEFAULT_GOAL := help
# Each tool build uses every core, and the test targets share them.
.NOTPARALLEL:
.PHONY: help build tools lint test test-all test-unit test-e2e test-race test-compat test-soak test-safeguards bench demo servers
.PHONY: server-tools test-oldest node-images test-node test-conformance image released test-release snapshot release

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Static, as they are released, so that tests and benchmarks run what users do.
build: ## Build the syncer and the kubectl plugin into bin/
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '$(STAMP)' -o bin/ ./cmd/...

# The flags are those of .goreleaser.yaml, so that both share Go's cache.
image: ## Write the syncer's image to bin/image.tar, or push it (IMAGE=NAME, ARCHS='amd64 arm64')
	for arch in $(ARCHS); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch $(GO) build -trimpath -buildvcs=false -ldflags '-s -w $(STAMP)' -o bin/image/$$arch/syncer ./cmd/syncer || exit; \
	done
	$(GO) -C hack/image build -o ../../bin/image/pack .
	@bin/image/pack -version='$(VERSION)' $(COMMIT_FLAGS) -push='$(strip $(IMAGE))' -archive='$(ARCHIVE)' $(ARCHS:%=bin/image/%/syncer)

tools: server-tools $(OLDEST_KCP)/.done ## Get kcp, Kubernetes, kwok and Helm into bin/tools/

server-tools: $(SERVER_TOOLS)

lint: $(LINTER)/.done $(GORELEASER)/.done $(ACTIONLINT)/.done ## Check all code, the release configuration and the workflows
	$(GO) vet -tags e2e,soak,bench,compat,oldest,node,conformance ./...
	$(LINTER)/golangci-lint run ./...
	cd hack/image && $(abspath $(LINTER))/golangci-lint run ./...
	$(GORELEASER)/goreleaser check
	$(ACTIONLINT)/actionlint .github/workflows/*.yaml

test: test-unit test-e2e test-release ## Run the unit, end-to-end and release tests

test-all: ## Run those in their full matrix, then test-compat, test-race, test-oldest and test-node (TEST_ALL=1 gives one target its full matrix)
	$(MAKE) test test-compat test-race TEST_ALL=1
	$(MAKE) test-oldest test-node

test-unit: ## Run the unit tests with the race detector
	$(GO) test -race $(TEST_ARGS) ./...

test-e2e: build server-tools $(PROMTOOL)/.done ## Run the end-to-end tests on real servers (TEST_ARGS='-run NAME', KCP_BIN=FILE, KCP_SHARDS=2)
	$(E2E_TEST) -tags e2e -timeout 90m $(TEST_ARGS) ./test/e2e/...
	@head -n 35 .test/timings.log

test-oldest: build tools $(PROMTOOL)/.done ## Upgrade kcp from v0.26 under running workloads, then run the end-to-end tests on v0.26
	$(E2E_TEST) -tags e2e,oldest -timeout 30m -run NewerKCP ./test/e2e/...
	$(MAKE) test-e2e KCP_BIN=$(OLDEST_KCP)/kcp TEST_ARGS='-skip "/v0.11" $(TEST_ARGS)'

node-images: $(TOOLS)/node/.done $(TOOLS)/network-policies/.done
	mkdir -p bin/node/amd64
	for version in first second; do $(MAKE) image ARCHS=amd64 VERSION=$$version ARCHIVE=bin/node/$$version.tar || exit; done
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w' -o bin/node/amd64/probe ./test/node/probe
	bin/image/pack -version=probe -archive=bin/node/probe.tar $(foreach name,busybox tar,-with=$(name)=$(TOOLS)/node/busybox) bin/node/amd64/probe

test-node: build server-tools node-images ## Run real containers on a node in a virtual machine (TEST_ARGS='-run /manifest/smoke', KCP_BIN=FILE)
	$(ISOLATED_TEST) -tags node $(TEST_ARGS) ./test/node

# Each test needs a network of its own.
test-conformance: build server-tools node-images $(TOOLS)/conformance/.done ## Run Kubernetes' conformance tests in a cluster and from a workspace (NODES=Simulated, TEST_ARGS=-focus=REGEXP)
	rm -f .test/conformance-*.json
	for test in $(NODES:%=%Node) Share; do $(ISOLATED_TEST) -tags conformance -run $$test ./test/conformance $(TEST_ARGS) || exit; done

test-race: build server-tools ## Run the random fault test with a race-built syncer (TEST_ARGS='-run NAME' for other tests)
	$(GO) build -race -ldflags '$(STAMP)' -o bin/race/ ./cmd/syncer
	SYNCER_BIN=bin/race/syncer $(E2E_TEST) -tags e2e -timeout 90m -run '^TestRandomFaults' $(TEST_ARGS) ./test/e2e/...

test-compat: released build server-tools $(APIDIFF)/.done ## Check the Go API, flags, metrics, routes and an upgrade against the release
	$(GO) test -tags compat -count=1 $(TEST_ARGS) ./test/compat
	$(E2E_TEST) -tags e2e,compat -timeout 30m -run Upgrade $(TEST_ARGS) ./test/e2e/...

released:
	hack/build-released.sh

test-release: build server-tools $(GORELEASER)/.done ## Test the image, go install and the release archives
	$(GO) -C hack/image test -tags e2e -count=1 -timeout 40m $(TEST_ARGS) .
	$(GO) test -tags e2e -count=1 -timeout 40m $(TEST_ARGS) ./test/release

test-soak: build server-tools ## Run the long fault runs
	$(E2E_TEST) -tags e2e,soak -timeout 4h -v -run Soak $(TEST_ARGS) ./test/e2e/...

test-safeguards: build server-tools ## Break each safeguard in turn, and require a test to catch it
	hack/break-safeguards.sh

bench: build server-tools $(COREDNS)/.done ## Measure against the stock syncer and a bare client (BENCH_ARGS: -full, -test.run=NAME, -help)
	$(GO) test -tags bench -c -o bin/bench ./test/bench
	@bin/bench -test.v $(BENCH_ARGS)

demo: build server-tools ## Run a workload through kcp (DEMO_ARGS: --once, --kubeconfig=FILE, --kcp=v0.11)
	$(GO) build -o bin/demo ./test/demo
	@bin/demo $(DEMO_ARGS)

servers: server-tools ## Keep test servers running; tests use them with TEST_SERVERS=.test/servers.json
	$(GO) build -o bin/test-servers ./test/servers
	@bin/test-servers

snapshot: $(GORELEASER)/.done ## Build the release archives and the krew manifest into bin/dist/
	CHECKOUT_VERSION='$(VERSION)' $(GORELEASER)/goreleaser release --clean --snapshot

release: $(GORELEASER)/.done ## Publish them for the current tag, with GITHUB_TOKEN
	$(GORELEASER)/goreleaser release --clean

$(PROMTOOL)/.done $(GORELEASER)/.done $(ACTIONLINT)/.done $(COREDNS)/.done: hack/fetch-tool.sh
	hack/fetch-tool.sh $(notdir $(@D))

$(TOOLS)/node/.done: hack/node-tools.sh test/framework/servers/machine/boot.sh
	hack/node-tools.sh

$(TOOLS)/kube/.done: hack/kube-tools.sh
	hack/kube-tools.sh

$(TOOLS)/kube-old/.done: hack/kube-tools.sh
	hack/kube-tools.sh old

$(TOOLS)/%/.done: hack/tools/%/go.mod hack/tools/%/go.sum hack/build-tool.sh
	hack/build-tool.sh $*
