.DEFAULT_GOAL := help
.PHONY: help build image dist generate demo test test-short chaos bench lint check servers clean

VERSION ?= $(shell sed -n 's/^appVersion: //p' charts/shardkeeper/Chart.yaml)
IMAGE ?= shardkeeper
DOCKER ?= docker
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/shardkeeper
	go build -o bin/shardkeeper ./cmd/shardkeeper

image: ## Build the image IMAGE:VERSION
	$(DOCKER) build --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(VERSION) .

dist: ## Build archives of VERSION for PLATFORMS, the chart and their checksums, into dist
	@hack/get-tools.sh helm
	go run ./hack/dist -version $(VERSION) -out $(DIST) $(PLATFORMS)

generate: ## Write the reference pages, the dashboards and the chart's schema
	hack/generate.sh

demo: build ## Audit a throwaway local cluster, and watch a finding go
	@hack/get-tools.sh kube-apiserver etcd
	@go build -o bin/demo ./hack/demo
	@bin/demo bin/shardkeeper

test: servers ## Run every test, on real servers and with the race detector
	go test -race -count=1 -timeout 90m ./...

test-short: ## Run the tests that need no server
	go test -short ./...

chaos: servers ## Inject at least 500 faults, and check the promises; ARGS=-seed=N replays a run
	go test ./test/chaos -count=1 -timeout 0 -v -run Promises -faults 500 -seed 0 -sabotage $(ARGS)

bench: servers ## Measure the pool; ARGS=--help lists scenarios and flags
	go run ./bench $(ARGS)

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
	@hack/get-tools.sh kube-apiserver kube-controller-manager redis-server valkey-server etcd opa helm prometheus promtool

clean: ## Remove bin, dist and .tools
	rm -rf bin dist .tools
