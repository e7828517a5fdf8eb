# Settings for `quorate --config-file`. Every flag can be a key here; see docs/configuration.md.
# With a config file, other flags and ETCD_* variables are ignored.

name: default
data-dir: /var/lib/quorate

# Where to listen (IP addresses or localhost), and where others should connect.
listen-client-urls: http://127.0.0.1:2379
advertise-client-urls: http://127.0.0.1:2379
listen-peer-urls: http://127.0.0.1:2380
initial-advertise-peer-urls: http://127.0.0.1:2380

# Read only on the first start. List every member; all founders need the same list and token.
initial-cluster:
  - default=http://127.0.0.1:2380
initial-cluster-state: new
initial-cluster-token: etcd-cluster
resolve-timeout: 30s

# Milliseconds. Keep them the same on all members.
heartbeat-interval: 100
election-timeout: 1000

# Retained history lives in memory, so the quota also bounds memory.
quota-backend-bytes: 2147483648
auto-compaction-mode: periodic
auto-compaction-retention: 1h

# To use TLS, fill these in and change http to https above.
client-transport-security:
  cert-file:
  key-file:
  trusted-ca-file:
  client-cert-auth: false

peer-transport-security:
  cert-file:
  key-file:
  trusted-ca-file:
  client-cert-auth: false

enable-v2: true
log-level: info
log-outputs: [stderr]
