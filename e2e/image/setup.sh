# shellcheck shell=bash

need buildah buildah
[[ -e /etc/ssl/certs/ca-certificates.crt ]] || install_packages ca-certificates
