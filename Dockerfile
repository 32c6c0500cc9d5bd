# A static binary and CA roots, nothing else. Time zones are compiled in.
# The bases are arguments so that a mirror, or a pinned digest, can take their place.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
# Naming the target keeps crt-static away from procedural macros, which cannot be static.
# The touch stops cargo from taking a cached build of newer sources for a build of these.
# Each platform has its own part of the cache, because its build scripts run only there.
RUN --mount=type=cache,target=/cache,sharing=locked \
    target="$(rustc --print host-tuple)" \
    && touch src/main.rs \
    && RUSTFLAGS="-C target-feature=+crt-static" \
       cargo build --locked --release --target "$target" --target-dir "/cache/$target" \
    && cp "/cache/$target/$target/release/response-store-operator" /

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="response-store-operator" \
      org.opencontainers.image.description="Keeps Apache Pinot's cursor response stores from filling the disk" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /response-store-operator /source/LICENSE /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/response-store-operator"]
CMD ["run"]
