FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY coordinator coordinator
COPY internal internal
COPY shard shard
COPY worker worker
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o bin/shardkeeper ./cmd/shardkeeper

# kube-mgmt's chart also runs the sidecar's image as an init container, with a script that needs /bin/sh, cat, tr and dd.
FROM busybox:1.37-musl
LABEL org.opencontainers.image.title=shardkeeper org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/bin/shardkeeper /usr/local/bin/shardkeeper
COPY LICENSE /LICENSE
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/shardkeeper"]
