# A tag v<version> publishes, under the repository's owner:
#   the image      ghcr.io/<owner>/response-store-operator:<version>, for amd64 and arm64
#   the chart      oci://ghcr.io/<owner>/charts/response-store-operator, which uses that image
#   a release      with the binaries for Linux and macOS, their krew manifest, the chart, the CRDs
#                  and their checksums
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  # Its tag would stay in a public registry.
  PUSH_TEST: "no"
  SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "version = \"$version\"" Cargo.toml; then
            echo "::error::Cargo.toml does not have version $version"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  # A hosted runner's cgroups must not decide whether a release is published.
  ci:
    needs: names
    uses: ./.github/workflows/ci.yaml
    with:
      without-node: true

  linux:
    needs: [names, ci]
    strategy:
      matrix:
        include:
          # A static glibc binary can crash in a desktop's name services, so the plugin uses musl.
          - {arch: amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {arch: arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      TAG_SUFFIX: -${{ matrix.arch }}
      PLUGIN_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$PLUGIN_TARGET"
      - run: CC=musl-gcc scripts/release "$REGISTRY" plugin
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: scripts/release "$REGISTRY" image
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  macos:
    needs: [names, ci]
    strategy:
      matrix:
        target: [x86_64-apple-darwin, aarch64-apple-darwin]
    runs-on: macos-15
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      PLUGIN_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$PLUGIN_TARGET"
      - run: scripts/release "$REGISTRY" plugin
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [names, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      REGISTRY: ${{ needs.names.outputs.registry }}
      IMAGE: ${{ needs.names.outputs.registry }}/response-store-operator
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Log in
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Join the two images
        run: docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - run: scripts/krew-manifest "$SOURCE_URL" "$VERSION" dist >dist/response-store.yaml
      - run: scripts/release "$REGISTRY" chart checksums
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
