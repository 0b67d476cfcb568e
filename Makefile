.DEFAULT_GOAL := help
.PHONY: help build image dist generate demo test test-unit test-e2e test-chaos test-charts test-tools test-short
.PHONY: chaos fuzz bench lint check servers clean

VERSION ?= $(shell sed -n 's/^appVersion: //p' charts/shardkeeper/Chart.yaml)
IMAGE ?= shardkeeper
DOCKER ?= docker
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# How many end-to-end tests run at once. They mostly wait, so this is more than the number of cores.
E2E_PARALLEL ?= 5

# vet is left to make check.
GO_TEST = go test -vet=off -count=1 -timeout 60m
# These packages hold no product code: they run the built binary and the servers.
DRIVERS = ./bench/... ./charts/... ./hack/... ./test/...
# These packages start no goroutines, so the race detector would only slow them down.
SEQUENTIAL = ./coordinator/planner ./internal/api/format/... ./internal/manifest/... ./internal/model/... ./shard/...
# The property tests of these packages cost ten times as much with the race detector. They run in full without it,
# and with it under -short, which runs every test on a sample of its seeds.
SAMPLED = ./internal/audit ./internal/audit/tracker

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/shardkeeper
	go build -o bin/shardkeeper ./cmd/shardkeeper

image: ## Build the image IMAGE:VERSION
	$(DOCKER) build --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(VERSION) .

dist: ## Build archives of VERSION for PLATFORMS, the chart and their checksums, into dist
	@hack/get-tools.sh helm
	go run ./hack/dist -version $(VERSION) -out $(DIST) $(PLATFORMS)

generate: ## Write the reference pages, the dashboards and the chart's schema
	hack/generate.sh

demo: build ## Audit a throwaway local cluster, and follow a finding to its fix
	@hack/get-tools.sh kube-apiserver etcd
	@go build -o bin/demo ./hack/demo
	@bin/demo bin/shardkeeper

# The targets that mostly wait come first, so that the others use the CPU meanwhile.
test: servers ## Run every test, on real servers and with the race detector
	@$(MAKE) --no-print-directory --keep-going --jobs=3 test-e2e test-charts test-chaos test-unit test-tools

test-unit: servers ## Run the tests beside each package
	$(GO_TEST) -race $$(go list ./... | grep -vxF "$$(go list $(DRIVERS) $(SEQUENTIAL) $(SAMPLED))")
	$(GO_TEST) -race -short $(SAMPLED)
	$(GO_TEST) $(SEQUENTIAL) $(SAMPLED)

test-e2e: servers ## Run the end-to-end tests, on a binary with the race detector
	$(GO_TEST) ./test/e2e -parallel $(E2E_PARALLEL) -raced

test-chaos: servers ## Inject 20 faults into a running pool
	$(GO_TEST) ./test/chaos

test-charts: servers ## Install the chart on real control planes
	$(GO_TEST) ./charts -parallel 2

test-tools: servers ## Test the benchmarks, the release tool and the testbed
	$(GO_TEST) ./bench/... ./hack/... ./test/testbed/...

test-short: ## Run the tests that need neither a server nor the built binary
	go test -vet=off -short ./...

chaos: servers ## Inject at least 500 faults, and check the promises; ARGS=-seed=N replays a run
	go test ./test/chaos -count=1 -timeout 0 -v -run Promises -faults 500 -seed 0 -sabotage $(ARGS)

fuzz: ## Run the fuzz tests that match FUZZ for FUZZ_TIME each (20m), FUZZ_JOBS at once (2)
	hack/fuzz.sh

bench: servers ## Measure the pool; ARGS=--help lists scenarios and flags
	go run ./bench $(ARGS)

# The linter's cache holds absolute paths, so one that two checkouts share reports the other's files.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint: ## Run golangci-lint
	@hack/get-tools.sh golangci-lint
	.tools/bin/golangci-lint run ./...
	cd tools/dashboards && ../../.tools/bin/golangci-lint run ./...

check: ## Check types, that go.mod is tidy, and that generated files are up to date
	go build ./...
	go vet ./...
	go mod tidy -diff
	hack/generate.sh --check

servers: ## Get the servers that the tests run on, into .tools
	@hack/get-tools.sh kube-apiserver kube-controller-manager redis-server valkey-server etcd opa helm kubectl
	@hack/get-tools.sh prometheus promtool alertmanager

clean: ## Remove bin, dist and .tools
	rm -rf bin dist .tools
