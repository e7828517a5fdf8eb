FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && install -d -m 0700 /data

FROM debian:bookworm-slim
COPY --from=build /src/target/release/quorate /usr/local/bin/quorate
COPY --from=build --chown=65532:65532 /data /var/lib/quorate
# Manifests written for etcd call it by that name.
RUN ln -s quorate /usr/local/bin/etcd
USER 65532:65532
WORKDIR /var/lib/quorate
VOLUME /var/lib/quorate
EXPOSE 2379 2380
ENTRYPOINT ["quorate"]
