name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - name: Allow the namespaces that the lab needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The lab installs its programs with the runner's conda.
      - run: .ci/run

  # The lab runs only on Linux, so these have the unit tests and tests/portable.rs.
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95.0 && rustup component add clippy
      - run: cargo clippy --locked --workspace --exclude tflatch-lab --all-targets -- -D warnings
      - run: cargo test --locked --workspace --exclude tflatch-lab --no-fail-fast
