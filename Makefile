.DEFAULT_GOAL := help
.PHONY: help build demo test test-short bench lint check servers clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/shardkeeper
	go build -o bin/shardkeeper ./cmd/shardkeeper

demo: build ## Audit a throwaway local cluster, and watch a finding go
	@hack/get-tools.sh kube-apiserver etcd
	@go build -o bin/demo ./hack/demo
	@bin/demo bin/shardkeeper

test: servers ## Run every test, on real servers and with the race detector
	go test -race -count=1 -timeout 30m ./...

test-short: ## Run the tests that need no server
	go test -short ./...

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
	@hack/get-tools.sh kube-apiserver redis-server etcd opa

clean: ## Remove bin and .tools
	rm -rf bin .tools
