VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/mountgate/mountgate/internal/version.stamped=$(VERSION)
PROGRAM ?= mountgate
BINARY  ?= bin/$(PROGRAM)
IMAGE   ?= localhost/mountgate:dev
# What this commit's manual shows, and what it stored, must keep working. The tests read this line.
RELEASE := a99b3f6
ARCHES  ?= amd64 arm64
TOOLS   := $(CURDIR)/bin/tools
# The release's tree, with its binary and its package.
RELEASED := $(TOOLS)/release-$(RELEASE)
SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
# Where the sampled kills of tests/proof begin. It follows the commit, so that every step gets its turn.
OFFSET  ?= $(shell printf %d 0x$$(git rev-parse HEAD 2>/dev/null | cut -c1-7) 2>/dev/null)
# Go builds as the caller. Only what it built runs as root.
AS_ROOT := $(SUDO) env CI=$(CI) MOUNTGATE_TEST_OFFSET=$(OFFSET) MOUNTGATE_TEST_BINARY=$(CURDIR)/bin/mountgate
GO_TEST := go test -count=1 -exec '$(AS_ROOT)'

export CGO_ENABLED := 0

.PHONY: help build demo test fixture e2e e2e-ha e2e-sample restarts playground vmtest race proof soak fuzz bench lint manifests image dist release clean packages node-parts

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/mountgate
	@go build -ldflags '$(LDFLAGS)' -o $(BINARY) ./cmd/$(PROGRAM)

demo: packages build $(TOOLS)/etcd $(TOOLS)/etcdctl ## Watch the gate keep a real etcd off the wrong disk, rejoin a wiped member, and undelete a key
	@go run -exec '$(AS_ROOT)' ./tests/demo

TEST_TOOLS := $(addprefix $(TOOLS)/,etcd etcd-3.5 etcd-3.5.19 etcd-3.7 etcd-debs etcdctl etcdutl versitygw) $(RELEASED)/bin/mountgate

# Packages start in the order given, and a long one that starts late ends alone.
LONGEST := $(addprefix ./tests/,proof set history recovery upkeep member setup faults manual host configs)

# One package more than two cores would take: much of each is a wait for etcd.
# The tests start thousands of processes, which by default collect garbage while they initialize.
test: packages build $(TEST_TOOLS) ## Run the tests, on loop devices in private namespaces
	@echo 'To repeat this sample of kills: make test OFFSET=$(OFFSET)'
	go test -count=1 -exec '$(AS_ROOT) GOGC=400' -vet=off -p 3 -timeout 30m $(LONGEST) ./...

# An archive that exists is never made again.
FIXTURE := tests/fixture/testdata/$(RELEASE).tar.xz
fixture: $(FIXTURE) ## Have the release's binary make the archive of all that it stores

$(FIXTURE): | packages $(addprefix $(TOOLS)/,etcd etcdctl etcdutl) $(RELEASED)/bin/mountgate
	go run -exec '$(AS_ROOT)' ./tests/fixture/generate $(CURDIR)/$@

race: packages $(TEST_TOOLS) ## Run the tests with the race detector, in the binary too
	@tests/tools/packages.sh gcc libc6-dev
	CGO_ENABLED=1 go build -race -o bin/mountgate-race ./cmd/mountgate
	CGO_ENABLED=1 go test -race -count=1 -exec '$(AS_ROOT)-race "GORACE=halt_on_error=1 atexit_sleep_ms=0"' $(or $(ARGS),./...)

proof: packages build $(TEST_TOOLS) ## Run tests/proof and the random steps of tests/history in full, of which make test runs a sample
	$(GO_TEST) -timeout 4h ./tests/proof -stride=1 -rapid.checks=12 -cuts=25 -move-cuts=10 $(ARGS)
	$(GO_TEST) -timeout 1h -v ./tests/history -run EveryRevision -steps 400 -seed $(OFFSET)

soak: packages build $(TOOLS)/etcd ## Run the model tests and the power cuts for long, with a new seed
	$(GO_TEST) -timeout 0 -v ./tests/proof -run 'Model|PowerCuts' -rapid.seed=0 -rapid.checks=300 -rapid.steps=80 -cuts=100 -move-cuts=100 -held-cuts=200 $(ARGS)

FUZZTIME ?= 1m
fuzz: ## Fuzz each parser for $(FUZZTIME)
	for parser in linux/filesystem:. etcddir:WAL etcddir:Skim etcddir:Database etcd:Roster state:. history:Changes history:File history:Names moment/when:. history/rebuild:. history/kubekey:.; do \
		go test -fuzz $${parser#*:} -fuzztime $(FUZZTIME) ./internal/$${parser%:*} || exit; done

bench: packages build $(addprefix $(TOOLS)/,etcd etcdctl etcdutl versitygw) $(RELEASED)/bin/mountgate ## Measure speed and memory; ARGS='-run race -socket PATH' races another plugin
	@tests/tools/packages.sh fio time
	@go run -exec '$(AS_ROOT)' ./tests/bench $(ARGS)

e2e: node-parts $(TOOLS)/etcd-next $(RELEASED)/dist ## Install both packages, and the driver on a real kubelet, in private namespaces
	@tests/tools/packages.sh rpm
	$(GO_TEST) -tags e2e -timeout 30m -v ./tests/e2e ./tests/packages $(ARGS)

e2e-ha: node-parts $(addprefix $(TOOLS)/,k8s-previous etcd-3.5 etcd-debs) $(RELEASED)/dist ## Run the manual on three kubeadm machines; ARGS='-run NAME' runs one scenario
	$(GO_TEST) -tags ha -timeout 2h -v ./tests/ha $(ARGS)

# Beside e2e on one command line, it shares the image and the package.
e2e-sample: node-parts ## Run only a power cut of e2e-ha, and three of its random steps, which need no earlier Kubernetes
	$(GO_TEST) -tags ha -timeout 30m -v ./tests/ha -run 'PowerCutWithADiskMissing|RandomSteps' -steps 3

ROUNDS     ?= 200
CSI_ROUNDS ?= 12
restarts: node-parts $(TOOLS)/etcd-next ## Have kubelet restart a static pod ROUNDS times on a loss and as often on none; then a CSI pod
	$(GO_TEST) -tags ha -timeout 0 -v ./tests/ha -run TestRestarts -rounds $(ROUNDS)
	$(GO_TEST) -tags e2e -timeout 0 -v ./tests/e2e -run 'TestCluster/^(install|restarts)$$' -rounds $(CSI_ROUNDS)

playground: node-parts ## Bring those three machines up, to try a disaster by hand; ARGS=-ungated to try setup first
	@go run -exec '$(AS_ROOT)' ./tests/playground $(ARGS)

node-parts: packages image $(RELEASED) $(addprefix $(TOOLS)/,pause etcd etcdctl etcdutl crictl csi-provisioner csi-resizer csi-registrar versitygw k8s debian)
	@tests/tools/packages.sh libseccomp2 iptables systemd procps
	@SYSTEMS= $(MAKE) --no-print-directory dist ARCHES=$(shell go env GOARCH) >/dev/null

vmtest: packages build $(TOOLS)/etcd $(TOOLS)/kernel ## Boot Debian's kernel, udev and systemd under QEMU, and plug disks
	@tests/tools/packages.sh qemu-system-x86 systemd udev kmod cpio
	$(GO_TEST) -tags vm -timeout 30m -v ./tests/vm $(ARGS)

lint: build $(addprefix $(TOOLS)/,golangci-lint k8s debian actionlint) ## Check the code, the scripts, the manual, the workflow, the charts and the alerts
	@tests/tools/packages.sh shellcheck
	go vet -tags e2e,ha,man,vm ./...
	$(TOOLS)/golangci-lint run
	shellcheck .ci/run $(shell git ls-files '*.sh')
	go run ./tests/doccheck $(BINARY) README.md CHANGELOG.md docs/*.md
	$(TOOLS)/actionlint/bin/actionlint .github/workflows/*.yml
	$(TOOLS)/k8s/bin/helm lint --strict --quiet deploy/chart deploy/etcd
	$(RENDER_DRIVER) | diff -u deploy/manifests/mountgate.yaml - || { echo 'The manifests are stale; run: make manifests'; exit 1; }
	$(RENDER_ETCD) | diff -u deploy/examples/etcd-statefulset.yaml - || { echo 'The example is stale; run: make manifests'; exit 1; }
	GOOS=darwin go vet ./cmd/kubectl-mountgate
	$(TOOLS)/debian/usr/bin/promtool test rules deploy/prometheus/alerts_test.yaml

# $(call render,RELEASE,CHART,NAMESPACE)
render = { echo '\# Generated from $(2) by make manifests. Do not edit.'; \
	$(TOOLS)/k8s/bin/helm template $(1) $(2) --namespace $(3) --kube-version 1.34.0; }
RENDER_DRIVER = $(call render,mountgate,deploy/chart,kube-system)
RENDER_ETCD   = $(call render,etcd,deploy/etcd,default)

manifests: $(TOOLS)/k8s ## Generate deploy/manifests and the example from the charts
	$(RENDER_DRIVER) >deploy/manifests/mountgate.yaml
	$(RENDER_ETCD) >deploy/examples/etcd-statefulset.yaml

image: packages build ## Assemble dist/image.tar, named $(IMAGE), with no daemon or registry
	deploy/image/assemble.sh dist/image.tar $(IMAGE) bin/mountgate mkfs.ext4 e2fsck resize2fs mkfs.xfs xfs_growfs blkid

dist: $(TOOLS)/nfpm ## Build tarballs, .deb and .rpm packages, the kubectl plugin and checksums in dist/
	deploy/package/dist.sh $(VERSION) $(ARCHES)

REPOSITORY ?= localhost/mountgate
release: dist $(TOOLS)/k8s ## Add the charts, which name the image in $(REPOSITORY)
	deploy/package/charts.sh $(REPOSITORY)

clean: ## Remove what was built
	rm -rf bin dist

packages:
	@tests/tools/packages.sh e2fsprogs xfsprogs util-linux mount fdisk cryptsetup-bin iproute2 strace xz-utils age zstd

# Each tool is pinned in a module of its own, out of the product's go.mod.
# $(call tool,NAME,MODULE,PACKAGE)
define tool
$(TOOLS)/$(1): tests/tools/$(2)/go.mod
	go build -C tests/tools/$(2) -ldflags '-s -w' -o $$@ $(3)
endef
$(eval $(call tool,etcd,etcd,go.etcd.io/etcd/server/v3))
$(eval $(call tool,golangci-lint,lint,github.com/golangci/golangci-lint/v2/cmd/golangci-lint))
$(eval $(call tool,etcdctl,etcd,go.etcd.io/etcd/etcdctl/v3))
$(eval $(call tool,etcdutl,etcd,go.etcd.io/etcd/etcdutl/v3))
$(eval $(call tool,etcd-next,etcd-next,go.etcd.io/etcd/server/v3))
$(eval $(call tool,etcd-3.5,etcd-3.5,go.etcd.io/etcd/server/v3))
$(eval $(call tool,etcd-3.5.19,etcd-3.5.19,go.etcd.io/etcd/server/v3))
$(eval $(call tool,etcd-3.7,etcd-3.7,go.etcd.io/etcd/server/v3))
$(eval $(call tool,versitygw,s3,github.com/versity/versitygw/cmd/versitygw))
$(eval $(call tool,nfpm,nfpm,github.com/goreleaser/nfpm/v2/cmd/nfpm))
$(eval $(call tool,crictl,crictl,sigs.k8s.io/cri-tools/cmd/crictl))
$(eval $(call tool,csi-provisioner,sidecars,github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner))
$(eval $(call tool,csi-resizer,sidecars,github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer))
$(eval $(call tool,csi-registrar,sidecars,github.com/kubernetes-csi/node-driver-registrar/cmd/csi-node-driver-registrar))

$(RELEASED):
	mkdir -p $@.tmp
	git archive -o $@.tar $(RELEASE)
	tar -xf $@.tar -C $@.tmp && rm $@.tar && mv $@.tmp $@

$(RELEASED)/bin/mountgate: | $(RELEASED)
	$(MAKE) -C $(RELEASED) build VERSION=$(RELEASE) BINARY=$@

$(RELEASED)/dist: | $(RELEASED)
	$(MAKE) -C $(RELEASED) dist VERSION=$(RELEASE) ARCHES=$(shell go env GOARCH) >/dev/null

# $(call kubernetes,VERSION,MORE)
define kubernetes
	@command -v micromamba >/dev/null || { echo 'Install micromamba: Kubernetes and Helm come from conda-forge.'; exit 1; }
	micromamba create -qy -p $@ -c conda-forge kubernetes-server=$(1) kubernetes-node=$(1) kubernetes-client=$(1) $(2) >/dev/null
endef

$(TOOLS)/k8s:
	$(call kubernetes,1.34.3,kubernetes-helm=4.2.0 coredns=1.8.4)

$(TOOLS)/actionlint:
	micromamba create -qy -p $@ -c conda-forge actionlint=1.7.12 >/dev/null

$(TOOLS)/k8s-previous:
	$(call kubernetes,1.33.4)

$(TOOLS)/etcd-debs:
	tests/tools/unpack.sh $@ etcd-server pipexec

$(TOOLS)/debian:
	tests/tools/unpack.sh $@ containerd runc containernetworking-plugins 'promtool|prometheus'

$(TOOLS)/pause: tests/e2e/testdata/pause/main.go
	go build -o $@ ./$(<D)

$(TOOLS)/kernel:
	@tests/tools/packages.sh kmod
	tests/tools/unpack.sh $@ "$$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $$2; exit }')"
