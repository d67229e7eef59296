# Builds poolgate, or, copied into a crate of your own with .dockerignore, that crate:
#   docker build --build-arg BIN=my-poolgate .
FROM rust:1.95-slim-bookworm AS build
ARG BIN=poolgate
WORKDIR /src
COPY . .
# The caches keep the dependencies, downloaded and compiled, from one build to the next.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/usr/local/cargo/git \
    --mount=type=cache,target=/var/cache/target,sharing=locked \
    cargo build --release --locked --bin "$BIN" --target-dir /var/cache/target && \
    install -D "/var/cache/target/release/$BIN" target/release/poolgate

# Debian rather than an empty image, so that a node provider can be a shell script.
FROM debian:bookworm-slim
# For fleet members whose API servers have publicly signed certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/poolgate /usr/local/bin/poolgate
# A directory that the user may write to, for the development certificates of a plain `serve`.
RUN install -d -o 65532 -g 65532 /var/lib/poolgate
WORKDIR /var/lib/poolgate
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
# In milliseconds. With mimalloc's own 1000, a burst of large reviews takes twice the memory that it uses.
ENV MIMALLOC_PURGE_DELAY=10
EXPOSE 8443 8081
ENTRYPOINT ["/usr/local/bin/poolgate"]
CMD ["serve", "--listen=[::]:8443", "--ops-listen=[::]:8081"]
