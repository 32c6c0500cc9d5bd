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
      - uses: actions/checkout@v4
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

  ci:
    needs: names
    uses: ./.github/workflows/ci.yaml

  build:
    needs: [names, ci]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.registry }}/response-store-operator:${{ needs.names.outputs.version }}-${{ matrix.arch }}
      ARCHIVE: response-store-operator-${{ needs.names.outputs.version }}-linux-${{ matrix.arch }}.tar.gz
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image
        run: |
          docker build --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}" .
          docker run --rm "$IMAGE" --version
      # A static glibc binary can crash in a desktop's name services, so this one is static with musl.
      - name: Build the kubectl plugin
        run: |
          target=$(uname -m)-unknown-linux-musl
          sudo apt-get update && sudo apt-get install --yes musl-tools
          rustup toolchain install 1.95 --profile minimal --target "$target"
          CC=musl-gcc cargo +1.95 build --release --locked --target "$target"
          cp "target/$target/release/response-store-operator" .
          ./response-store-operator --version
          tar --create --gzip --file "$ARCHIVE" response-store-operator LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"

  macos:
    needs: [names, ci]
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    env:
      TARGET: ${{ matrix.target }}
      ARCHIVE: response-store-operator-${{ needs.names.outputs.version }}-darwin-${{ matrix.arch }}.tar.gz
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the kubectl plugin
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --release --locked --target "$TARGET"
          cp "target/$TARGET/release/response-store-operator" .
          tar --create --gzip --file "$ARCHIVE" response-store-operator LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  publish:
    needs: [names, build, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      REGISTRY: ${{ needs.names.outputs.registry }}
      IMAGE: ${{ needs.names.outputs.registry }}/response-store-operator
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Log in
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Join the two images
        run: docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart, with that image and this tag's runbook as its defaults
        run: |
          chart=charts/response-store-operator
          sed --in-place \
            --expression "/# No image is published yet/c\\  # Where the image is." \
            --expression "s|^  repository: .*|  repository: $IMAGE|" \
            --expression "s|runbookUrl: |&$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/|" \
            "$chart/values.yaml"
          helm package "$chart" --version "$VERSION" --destination dist
          helm push "dist/response-store-operator-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cp crds/*.yaml dist
          scripts/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$VERSION" dist >dist/response-store.yaml
          checksums=$(cd dist && sha256sum -- *)
          echo "$checksums" >dist/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
