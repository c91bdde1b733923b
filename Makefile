VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/mountgate/mountgate/internal/version.stamped=$(VERSION)
TOOLS   := $(CURDIR)/bin/tools
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
# Go builds as the caller. Only what it built runs as root.
AS_ROOT := $(SUDO) env CI=$(CI) MOUNTGATE_TEST_BINARY=$(CURDIR)/bin/mountgate
GO_TEST := go test -count=1 -exec '$(AS_ROOT)'

export CGO_ENABLED := 0

.PHONY: help build demo test lint clean packages

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/mountgate
	@go build -ldflags '$(LDFLAGS)' -o bin/mountgate ./cmd/mountgate

demo: packages build $(TOOLS)/etcd ## Watch the gate keep a real etcd off the wrong disk
	@go run -exec '$(AS_ROOT)' ./tests/demo

test: packages build $(TOOLS)/etcd ## Run the tests, on loop devices in private namespaces
	$(GO_TEST) ./...

lint: $(TOOLS)/golangci-lint ## Run go vet, golangci-lint and shellcheck
	@tests/tools/packages.sh shellcheck
	go vet ./...
	$(TOOLS)/golangci-lint run
	shellcheck .ci/run $(shell git ls-files '*.sh')

clean: ## Remove what was built
	rm -rf bin dist

packages:
	@tests/tools/packages.sh e2fsprogs xfsprogs util-linux mount fdisk cryptsetup-bin iproute2

# Each tool is pinned in a module of its own, out of the product's go.mod.
# $(call tool,NAME,MODULE,PACKAGE)
define tool
$(TOOLS)/$(1): tests/tools/$(2)/go.mod
	go build -C tests/tools/$(2) -ldflags '-s -w' -o $$@ $(3)
endef
$(eval $(call tool,etcd,etcd,go.etcd.io/etcd/server/v3))
$(eval $(call tool,golangci-lint,lint,github.com/golangci/golangci-lint/v2/cmd/golangci-lint))
