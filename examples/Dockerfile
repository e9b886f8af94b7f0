# From the repository's root: docker build -f examples/Dockerfile -t fanlog:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

# For KCL handlers, build on this image and add their language and code.
FROM debian:bookworm-slim
# Debian keeps only the latest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group fanlog \
    && install -d -o fanlog -g fanlog -m 0700 /var/lib/fanlog
COPY --from=build /installed/bin/fanlog /usr/local/bin/fanlog
USER 10001:10001
ENV FANLOG_DATA_DIR=/var/lib/fanlog \
    FANLOG_METRICS_LISTEN=0.0.0.0:9464
VOLUME /var/lib/fanlog
EXPOSE 9464
# tini passes SIGTERM on, and collects what a KCL child leaves behind.
ENTRYPOINT ["tini", "--", "fanlog"]
CMD ["run"]
