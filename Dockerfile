# The dibs command and CA certificates, with no shell. Build it in a clone, with BuildKit, Podman or Buildah:
#
#   docker build -t dibs --build-arg VERSION="$(git describe --tags --always --match 'v*')" .
#
# Add the command to an image of your own with:
#
#   COPY --from=dibs /usr/local/bin/dibs /usr/local/bin/

# Any image with Go, a shell and Debian's path for the certificates will do, such as a mirror of this one.
ARG GO_IMAGE=docker.io/library/golang:1.26-bookworm

# Go cross-compiles, so this stage needs no emulator.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETOS
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY . .
# The flags are those of .goreleaser.yaml. SQLite may need /tmp.
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    mkdir -p /out/usr/local/bin /out/usr/share/doc/dibs /out/etc/ssl/certs && mkdir -m 1777 /out/tmp && \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
        -ldflags="-s -w -X github.com/dibs/dibs/cmd/dibs/internal/cli.release=$VERSION" \
        -o /out/usr/local/bin/dibs ./cmd/dibs && \
    sh scripts/notices /out/usr/share/doc/dibs/NOTICES && \
    install -m 644 LICENSE /out/usr/share/doc/dibs/ && \
    install -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

# The user has no home, so a run without DIBS_URL fails. A local store would lock no other container out.
FROM scratch
COPY --from=build /out/ /
# Kubernetes can check runAsNonRoot only against a number.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/dibs"]
CMD ["--help"]
