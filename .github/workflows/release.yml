name: Release

# A tag makes a draft release. A run by hand only builds. docs/install.md has the same commands.
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Built on Debian 12, a binary asks for no newer glibc than a Proxmox 8 node has.
          - { runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
          - { runner: windows-2025, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    defaults:
      run:
        shell: bash
    env:
      PROGRAM: target/release/proxmox-mcp${{ matrix.suffix }}
      # Windows does not come with Microsoft's C library.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - if: runner.os != 'Linux'
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --locked --release --package proxmox-mcp --bin proxmox-mcp
      - name: The tag names this version
        if: github.ref_type == 'tag'
        run: test "$("$PROGRAM" --version)" = "proxmox-mcp ${GITHUB_REF_NAME#v}"
      - run: packaging/build archive "$PROGRAM"
      - run: packaging/build bundle "$PROGRAM"
      - if: runner.os == 'Linux'
        run: |
          apt-get update && apt-get install --yes --no-install-recommends debhelper
          packaging/build deb "$PROGRAM"
      - name: The archive serves the demo
        run: |
          mkdir unpacked
          tar -xzf dist/*.tar.gz --strip-components 1 -C unpacked
          unpacked/bin/proxmoxctl --demo status
      - uses: actions/upload-artifact@v4
        with:
          name: build-${{ matrix.runner }}
          path: dist

  # A job of its own, because podman cannot run inside the container above.
  image:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: build-${{ matrix.runner }}
          path: built
      - run: command -v podman || { sudo apt-get update && sudo apt-get install --yes podman; }
      - run: |
          tar -xzf built/*.tar.gz --strip-components 1 -C built
          packaging/build image built/bin/proxmox-mcp
      - name: The image serves the demo
        run: |
          image=$(docker load --input dist/*.image.tar | sed -n 's/^Loaded image: //p')
          docker run --rm --network none --entrypoint proxmoxctl "$image" --demo status
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.runner }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: [build, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: dist
      - run: cd dist && sha256sum --check ./*.sha256
      - run: packaging/describe "$GITHUB_REPOSITORY" dist/*.mcpb >dist/server.json
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
