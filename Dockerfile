# Two images; docs/install.md compares them.
#
#   docker build -t quorate:0.1.0 .                       runs as its own user
#   docker build -t quorate-etcd:0.1.0 --target etcd .    takes the place of etcd's image

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && install -d -m 0700 /data

# etcd's own tools, at the release that the tests pin.
FROM golang:1.26-bookworm AS tools
WORKDIR /src
COPY e2e/go.mod e2e/go.sum ./
RUN for tool in etcdctl etcdutl; do \
      CGO_ENABLED=0 go build -o /tools/$tool go.etcd.io/etcd/$tool/v3 || exit; \
    done

# Like etcd's: root, so that it can read kubeadm's keys, and no ENTRYPOINT, so that the arguments
# name the program.
FROM debian:bookworm-slim AS etcd
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/target/release/quorate /usr/local/bin/quorate
COPY --from=tools /tools/ /usr/local/bin/
RUN ln -s quorate /usr/local/bin/etcd && install -d /var/etcd
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
WORKDIR /var/lib/etcd/
EXPOSE 2379 2380
CMD ["/usr/local/bin/etcd"]

# The last stage is the default target.
FROM debian:bookworm-slim AS quorate
COPY --from=build /src/target/release/quorate /usr/local/bin/quorate
COPY --from=build --chown=65532:65532 /data /var/lib/quorate
# Manifests written for etcd call it by that name.
RUN ln -s quorate /usr/local/bin/etcd
USER 65532:65532
WORKDIR /var/lib/quorate
VOLUME /var/lib/quorate
EXPOSE 2379 2380
ENTRYPOINT ["quorate"]
