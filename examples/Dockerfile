# From the repository's root: docker build -f examples/Dockerfile -t fanlog:0.1.0 .
#
# BASE can be any image on Debian 12 or later, such as python:3.13-slim-bookworm or
# node:22-bookworm-slim. handler.Dockerfile then adds a handler's code.
ARG BASE=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

# hadolint ignore=DL3006
FROM $BASE
# Debian keeps only the latest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group fanlog \
    && install -d -o fanlog -g fanlog -m 0700 /var/lib/fanlog
COPY --from=build /installed/bin/fanlog /usr/local/bin/fanlog
USER 10001:10001
ENV FANLOG_DATA_DIR=/var/lib/fanlog \
    FANLOG_METRICS_LISTEN=0.0.0.0:9464
VOLUME /var/lib/fanlog
EXPOSE 9464
# tini passes SIGTERM on, and collects what a handler leaves behind.
ENTRYPOINT ["tini", "--", "fanlog"]
CMD ["run"]
