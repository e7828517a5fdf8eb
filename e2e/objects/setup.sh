# shellcheck shell=bash
source e2e/kubernetes/setup.sh
