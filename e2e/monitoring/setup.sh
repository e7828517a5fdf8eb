# shellcheck shell=bash
# Installs Prometheus, whose package also brings promtool.

need prometheus prometheus
need promtool promtool
# Go compiles it on first use, which would starve the cluster that it is to profile.
go tool -n pprof >/dev/null
