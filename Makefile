GO ?= go
TOOLS := bin/tools
SERVER_TOOLS := $(addsuffix /.done,$(addprefix $(TOOLS)/,kube kube-old kwok kcp-v0.11.0 kcp-v0.26.0))
LINTER := $(TOOLS)/golangci-lint

# End-to-end tests mostly wait, so many more than one per core can run at once.
E2E_PARALLEL ?= 6
TEST_ARGS ?=
DEMO_ARGS ?=

.DEFAULT_GOAL := help
# Each tool build uses every core, and the test targets share them.
.NOTPARALLEL:
.PHONY: help build tools lint test test-unit test-e2e test-soak test-safeguards demo servers

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the syncer and the kubectl plugin into bin/
	$(GO) build -o bin/ ./cmd/...

tools: $(SERVER_TOOLS) ## Get kcp, Kubernetes, kwok and Helm into bin/tools/

lint: $(LINTER)/.done ## Run go vet and golangci-lint on all code and tests
	$(GO) vet -tags e2e,soak ./...
	$(LINTER)/golangci-lint run ./...

test: test-unit test-e2e ## Run the unit and end-to-end tests

test-unit: ## Run the unit tests with the race detector
	$(GO) test -race $(TEST_ARGS) ./...

test-e2e: build tools ## Run the end-to-end tests on real servers (TEST_ARGS='-run NAME', KCP_BIN=FILE)
	$(GO) test -tags e2e -count=1 -parallel $(E2E_PARALLEL) -timeout 90m $(TEST_ARGS) ./test/e2e/...

test-soak: build tools ## Run the long fault runs
	$(GO) test -tags e2e,soak -count=1 -parallel $(E2E_PARALLEL) -timeout 4h -v -run Soak $(TEST_ARGS) ./test/e2e/...

test-safeguards: build tools ## Break each safeguard in turn, and require a test to catch it
	hack/break-safeguards.sh

demo: build tools ## Run a workload through kcp (DEMO_ARGS: --once, --kubeconfig=FILE, --kcp=v0.11)
	$(GO) build -o bin/demo ./test/demo
	@bin/demo $(DEMO_ARGS)

servers: tools ## Keep test servers running; tests use them with TEST_SERVERS=.test/servers.json
	$(GO) build -o bin/test-servers ./test/servers
	@bin/test-servers

$(TOOLS)/kube/.done: hack/kube-tools.sh
	hack/kube-tools.sh

$(TOOLS)/kube-old/.done: hack/kube-tools.sh
	hack/kube-tools.sh old

$(TOOLS)/%/.done: hack/tools/%/go.mod hack/tools/%/go.sum hack/build-tool.sh
	hack/build-tool.sh $*
