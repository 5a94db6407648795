name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # New advisories appear without a commit.

permissions:
  contents: read

jobs:
  checks:
    name: ${{ matrix.steps }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The steps of `.ci/run standalone`, but for `flake`, which the job below replaces.
        steps:
          - format scripts deny clippy sealed minimal
          - test conformance smoke clients ansible
          - http long_calls qemu browser
          - advisories
          - containers
          - install package
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # `cargo install --git` cannot read a shallow clone.
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: .ci/run ${{ matrix.steps }}

  windows:
    runs-on: windows-2025
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --locked --package proxmox-mcp --bin proxmox-mcp
      - run: cargo test --locked --test scenarios
      - run: pip install (Select-String '^(mcp|pillow)==' tests/clients/requirements.txt).Line
      - run: python tests/clients/on_windows.py target/debug/proxmox-mcp.exe

  nix:
    name: nix flake check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: cachix/install-nix-action@v31
      - run: nix flake check --print-build-logs
      - run: nix run .#proxmoxctl -- --demo status
