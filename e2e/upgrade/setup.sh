# shellcheck shell=bash

released=48a4b19
export QUORATE_RELEASED_BIN=${QUORATE_RELEASED_BIN:-$E2E_TOOLS/$released/target/debug/quorate}
if [[ ! -x $QUORATE_RELEASED_BIN ]]; then
  mkdir -p "$E2E_TOOLS/$released"
  git archive "$released" | tar -x -C "$E2E_TOOLS/$released"
  (cd "$E2E_TOOLS/$released" && CARGO_TARGET_DIR=target cargo build --locked --bin quorate)
fi
