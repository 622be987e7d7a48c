name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: golang:1.26-bookworm # Debian, whose server packages the tests use
      options: --init --privileged # to reap the orphans that the command's tests make, and to let buildah mount
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # with the tags: the pins name earlier commits, and e2e/mixed builds earlier releases
      - uses: mamba-org/setup-micromamba@v2 # for kube-apiserver and the tools
      - run: git config --global --add safe.directory "$PWD"
      - run: bash .ci/run
