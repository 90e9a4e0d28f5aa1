#!/usr/bin/env bash
# Makes sure that later steps find tflatch: the one on PATH, or else one built from this checkout.
set -euo pipefail

if command -v tflatch >/dev/null; then
  exit 0
fi
if ! command -v cargo >/dev/null; then
  echo "::error title=tflatch::Neither tflatch nor cargo is on PATH. Install one of them in an earlier step."
  exit 1
fi

# From here, so that the caller's rust-toolchain.toml has no say. Unoptimised, because the build is what takes time.
cd "$GITHUB_ACTION_PATH"
cargo build --locked --bin tflatch --target-dir "$RUNNER_TEMP/tflatch"
echo "$RUNNER_TEMP/tflatch/debug" >>"$GITHUB_PATH"
