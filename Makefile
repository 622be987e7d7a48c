LINTER_VERSION := 2.12.2
TOOLS := $(CURDIR)/.tools/$(LINTER_VERSION)
LINTER := $(TOOLS)/bin/golangci-lint
MODULES := . bench

# The tests, what they build and the linters all share one compilation.
test lint: export GOFLAGS := $(shell go env GOFLAGS) -race

# Most tests wait rather than compute, so they run wider than the cores.
GOTEST := DIBS_REQUIRE_SERVERS=1 go test -vet=off -parallel 8

.PHONY: test test-compat torture soak lint cross dist bench servers

test: servers
	$(GOTEST) ./...
	cd bench && $(GOTEST) ./...

test-compat: servers
	scripts/test-compat

# e2e/torture/doc.go has their settings, as in: make torture DIBS_TORTURE_TARGETS=redlock
LONGTEST := DIBS_REQUIRE_SERVERS=1 go test ./e2e/torture -v -count 1 -timeout 0

torture: servers
	DIBS_TORTURE_DURATION=$${DIBS_TORTURE_DURATION:-10m} $(LONGTEST) -run TestTorture

soak: servers
	DIBS_TORTURE_TARGETS=$${DIBS_TORTURE_TARGETS:-all} DIBS_SOAK_NAMES=$${DIBS_SOAK_NAMES:-1000000} $(LONGTEST) -run TestSoak

servers:
	@scripts/install-servers

lint: $(LINTER)
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	for module in $(MODULES); do (cd $$module && go mod tidy -diff && go vet ./... && $(LINTER) run ./...) || exit 1; done

# Building the linter takes minutes, and fetching conda-forge's build seconds.
$(LINTER):
ifneq ($(shell command -v micromamba),)
	micromamba create -qy -p $(TOOLS) --override-channels -c conda-forge golangci-lint=$(LINTER_VERSION)
else
	GOFLAGS= GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)
endif

# Nothing is kept, so nothing is optimised.
cross:
	for os in linux darwin windows; do \
		CGO_ENABLED=0 GOOS=$$os go build -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o /dev/null ./cmd/dibs || exit 1; \
	done

dist:
	for os in linux darwin windows; do for arch in amd64 arm64; do \
		export CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch; \
		go build -trimpath -buildvcs=true -ldflags=-s -o dist/dibs-$$os-$$arch$$(go env GOEXE) ./cmd/dibs || exit 1; \
	done; done

bench: servers
	cd bench && go run . $(BENCH)
