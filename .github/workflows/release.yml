name: Release

# A run by hand on a branch stops before attesting and publishing. On main it also fills the
# compiler cache for the next tag, since one tag cannot read another's cache.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions: {}

# By ref: a group keeps only one waiting run, and would drop the release of another tag.
concurrency:
  group: release-${{ github.ref }}
  cancel-in-progress: false

jobs:
  checks:
    name: Checks
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  plan:
    name: Plan
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      gpu-wheel-prefix: ${{ steps.plan.outputs.gpu-wheel-prefix }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - id: plan
        run: nox -s matrix -- --tag "$TAG"
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}

  wheels:
    name: Wheels (${{ matrix.stack }}, ${{ matrix.cpu }})
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      # Only runs on main or on this same ref can have written this cache; pull requests cannot.
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5 # zizmor: ignore[cache-poisoning]
        with:
          path: ~/.cache/archwheel/sccache
          key: sccache-${{ matrix.stack }}-${{ matrix.cpu }}-${{ github.sha }}
          restore-keys: sccache-${{ matrix.stack }}-${{ matrix.cpu }}-
      - run: nox -s wheels -- --stack "$STACK" --platform "$CPU"
        env:
          STACK: ${{ matrix.stack }}
          CPU: ${{ matrix.cpu }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.stack }}-${{ matrix.cpu }}
          path: dist/release/*.whl
          if-no-files-found: error

  verify:
    name: Verify every wheel
    needs: wheels
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*
          merge-multiple: true
          path: dist/release
      - run: nox -s collect
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: release
          path: dist/release/
          if-no-files-found: error

  gpu:
    name: GPU suite
    needs: [plan, verify]
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/nox
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
          path: dist/release
      - run: nox -s gpu -- --wheel "dist/release/$PREFIX$(uname -m).whl"
        env:
          PREFIX: ${{ needs.plan.outputs.gpu-wheel-prefix }}

  attest:
    name: Attest provenance
    needs: [checks, verify, gpu]
    # The GPU suite may be skipped for want of a runner. Nothing may have failed.
    # Few plans let a private repository attest; ATTEST says that this one can.
    if: >-
      !cancelled() && github.ref_type == 'tag'
      && needs.checks.result == 'success' && needs.verify.result == 'success'
      && (needs.gpu.result == 'success' || needs.gpu.result == 'skipped')
      && (!github.event.repository.private || vars.ATTEST == 'true')
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      attestations: write # stores the attestation
      id-token: write # signs it
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
          path: dist/release
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-path: dist/release/*

  publish:
    name: Publish the index
    needs: [checks, verify, gpu, attest]
    if: >-
      !cancelled() && github.ref_type == 'tag'
      && needs.checks.result == 'success' && needs.verify.result == 'success'
      && (needs.gpu.result == 'success' || needs.gpu.result == 'skipped')
      && (needs.attest.result == 'success' || needs.attest.result == 'skipped')
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    environment: release
    permissions:
      contents: write # pushes the pages branch
      pages: write # asks for that branch to be served
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
          path: dist/release
      - uses: ./.github/actions/publish
        with:
          folder: dist/release
