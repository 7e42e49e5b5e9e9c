# make build    bin/zero, with zero-init, containerd and its shim beside it
# make demo     start Zero, deploy examples/hello and show it answering (root)
# make test     run every test (root); TEST='-run Name ./agent/...' picks some
# make bench    measure Zero beside its peers (root); BENCH=-help lists the flags
# make lint     gofmt, go vet and golangci-lint
# make generate rewrite the generated schemas
# make clean    remove bin/ and .build/

ifeq ($(shell id -u),0)
# Where sudo keeps HOME, Go would fill the user's caches with root's files.
ifneq ($(shell stat -c %u "$$HOME" 2>/dev/null),0)
export HOME := $(shell echo ~root)
endif
GIVE_BACK = chown -hR --reference=.
else
GIVE_BACK = :
endif

override GO := $(shell scripts/find-go "$(GO)")
ifeq ($(GO),)
$(error Go was not found: install it from https://go.dev/dl, or name it with GO=/path/to/go)
endif

export PATH := $(shell dirname "$(GO)"):$(PATH):/usr/sbin:/sbin
export CGO_ENABLED := 0
# Stamping runs git, which refuses a clone that another user owns.
export GOFLAGS := $(sort $(shell "$(GO)" env GOFLAGS) -buildvcs=false)

MODULE := github.com/zero/zero
CONTAINERD := github.com/containerd/containerd/v2/cmd
CONTAINERD_TAGS := no_tracing,no_zfs,no_devmapper,no_btrfs
GOLANGCI_LINT := v2.15.0
VERSION ?= $(shell git -c safe.directory="$(CURDIR)" describe --tags --always 2>/dev/null || echo unknown)
TEST ?= ./...
PEERS ?= /var/tmp/zero-peers

# Go knows what is out of date, so each program's rule always asks it.
go-build = "$(GO)" build -o $@ -ldflags '-s -w $(2)' $(1) && $(GIVE_BACK) $(@D)

.PHONY: build demo test bench lint generate clean debian always
.NOTPARALLEL:

build: bin/zero bin/zero-init bin/containerd bin/containerd-shim-runc-v2

bin/zero: always | bin
	$(call go-build,./cmd/zero,-X $(MODULE)/cmd/zero/cli.Version=$(VERSION))

bin/zero-init: always | bin
	$(call go-build,./cmd/zero-init)

bin/containerd: always | bin
	$(call go-build,-tags no_cri$(comma)$(CONTAINERD_TAGS) $(CONTAINERD)/containerd)

bin/containerd-shim-runc-v2: always | bin
	$(call go-build,$(CONTAINERD)/containerd-shim-runc-v2)

comma := ,

bin .build:
	@mkdir -p $@ && $(GIVE_BACK) $@

demo: needs-demo build .build/hello.tar
	@scripts/demo

.build/hello.tar: always | .build
	"$(GO)" run ./examples/hello/pack $@ && $(GIVE_BACK) $@

test: needs-test build debian
	"$(GO)" test -timeout 15m -parallel 4 $(TEST)

# Tests have no network, so what their images are made of is fetched or built first.
debian: .build/actor | .build
	@scripts/fetch-debian .build/debian nginx redis-server busybox-static docker-registry postgresql python3 teeworlds-server; \
		status=$$?; $(GIVE_BACK) .build; exit $$status

bench: needs-bench peers build debian .build/containerd-cri .build/bench
	.build/bench -peers "$(PEERS)" $(BENCH); status=$$?; $(GIVE_BACK) .build; exit $$status

.PHONY: peers
peers:
	@scripts/install-peers "$(PEERS)"

.build/containerd-cri: always | .build
	$(call go-build,-tags $(CONTAINERD_TAGS) $(CONTAINERD)/containerd)

.build/actor: always | .build
	$(call go-build,./conformance/lab/actor)

.build/bench: always | .build
	$(call go-build,./conformance/bench)

needs-%: always
	@scripts/prepare-host $*

lint: | .build
	@files=$$("$$("$(GO)" env GOROOT)/bin/gofmt" -l $$(ls -d */ *.go | grep -v '^bin/')) && \
		{ test -z "$$files" || { echo "Run gofmt -w on:" $$files >&2; exit 1; }; }
	"$(GO)" vet ./...
	@PATH="$(CURDIR)/.build:$$PATH"; \
		golangci-lint version 2>/dev/null | grep -qF ' $(GOLANGCI_LINT:v%=%) ' || { \
			GOBIN="$(CURDIR)/.build" "$(GO)" install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT) && \
			$(GIVE_BACK) .build; } && \
		golangci-lint run --allow-parallel-runners ./...

generate:
	"$(GO)" generate ./...

clean:
	rm -rf bin .build
