# From the top of the checkout:
#   docker buildx build -f deploy/image/Dockerfile --platform linux/amd64,linux/arm64 -t REGISTRY/mountgate:TAG --push .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY Makefile ./
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG TARGETARCH
ARG VERSION=devel
RUN GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM debian:stable-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends e2fsprogs xfsprogs util-linux \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/bin/mountgate /usr/local/bin/mountgate
ENTRYPOINT ["mountgate"]
