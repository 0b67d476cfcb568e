.DEFAULT_GOAL := help
.PHONY: help build demo test test-short chaos bench lint check servers clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/shardkeeper
	go build -o bin/shardkeeper ./cmd/shardkeeper

demo: build ## Audit a throwaway local cluster, and watch a finding go
	@hack/get-tools.sh kube-apiserver etcd
	@go build -o bin/demo ./hack/demo
	@bin/demo bin/shardkeeper

test: servers ## Run every test, on real servers and with the race detector
	go test -race -count=1 -timeout 45m ./...

test-short: ## Run the tests that need no server
	go test -short ./...

chaos: servers ## Inject at least 500 faults, and check the promises; ARGS=-seed=N replays a run
	go test ./chaos -count=1 -timeout 0 -v -run Promises -faults 500 $(ARGS)

bench: servers ## Measure the pool; ARGS=--help lists scenarios and flags
	go run ./bench $(ARGS)

lint: ## Run golangci-lint
	@hack/get-tools.sh golangci-lint
	.tools/bin/golangci-lint run ./...

check: ## Check types, and that go.mod is tidy
	go build ./...
	go vet ./...
	go mod tidy -diff

servers: ## Get the servers that the tests run on, into .tools
	@hack/get-tools.sh kube-apiserver kube-controller-manager redis-server valkey-server etcd opa helm prometheus promtool

clean: ## Remove bin and .tools
	rm -rf bin .tools
