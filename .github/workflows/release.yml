name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      # Each processor builds its own, so that it can link the native probe against its torch.
      - name: Install the pinned torch
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y clang
          scripts/bootstrap.sh --track cpu --no-verify --venv "$RUNNER_TEMP/venv"
          echo "TORCHUP_NATIVE_PYTHON=$RUNNER_TEMP/venv/bin/python" >>"$GITHUB_ENV"
      - run: scripts/release.sh "$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/torchup-*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum torchup-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes torchup-* SHA256SUMS
