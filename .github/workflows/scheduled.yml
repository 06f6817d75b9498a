name: Slow checks

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slow-${{ github.ref }}

jobs:
  session:
    name: ${{ matrix.session }}
    strategy:
      fail-fast: false
      matrix:
        session:
          - public_wheels
          - projects
          - compilers
          - vllm
          - transformers
          - aarch64
          - rehearsal(whole)
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - run: .ci/system-packages
      - run: nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
