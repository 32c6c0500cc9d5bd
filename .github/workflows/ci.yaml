name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      without-node:
        description: Leave out the checks that need a real kubelet
        type: boolean

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: actions/cache@v6
        with:
          path: |
            ~/.cargo/registry
            .tools
            target
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'scripts/install-tools', 'scripts/on-node', 'testkit/pinot/*') }}
      # The node's part takes root through sudo.
      - run: .ci/run ${{ inputs.without-node && '--without-node' || '' }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker build --tag response-store-operator .
      - name: Run it as the chart does
        run: docker run --rm --read-only --cap-drop ALL response-store-operator crds --kind run | diff - crds/cleanupruns.yaml
