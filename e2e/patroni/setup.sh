# shellcheck shell=bash

compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || install_packages postgresql
need patroni patroni
/usr/bin/python3 -c 'import etcd' 2>/dev/null || install_packages python3-etcd
