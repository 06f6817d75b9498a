# For other repositories: build or slice, verify and publish. docs/pipeline.md shows the call.
name: Per-GPU wheels # zizmor: ignore[excessive-permissions,concurrency-limits] the caller sets both

on:
  workflow_call:
    inputs:
      arch:
        description: The GPUs, such as "8.6;9.0;12.1". Each gets a wheel.
        type: string
        required: true
      source:
        description: A folder of the calling repository, an sdist or a requirement, to build.
        type: string
        default: .
      artifact:
        description: An earlier job's artifact, whose wheels are sliced instead.
        type: string
        default: ""
      options:
        description: More options for `archwheel build` or `archwheel slice`, quoted as in a shell.
        type: string
        default: ""
      ignore:
        description: Ops and libraries whose gaps pass. One glob a line.
        type: string
        default: ""
      fail-on:
        description: The mildest verdict that fails, broken, gap or doubt. The default is gap.
        type: string
        default: ""
      python:
        description: The Python to build for.
        type: string
        default: "3.12"
      runner:
        description: Where to build. It needs Linux and no GPU.
        type: string
        default: ubuntu-24.04
      upload-as:
        description: The name of the artifact with the results. Each call in a run needs its own.
        type: string
        default: per-gpu-wheels
      publish:
        description: Whether to add the wheels to the index on the gh-pages branch.
        type: boolean
        default: false
      pages-folder:
        description: Where on the site the index lives. The default is its root.
        type: string
        default: ""

jobs:
  wheels:
    name: Wheels
    runs-on: ${{ inputs.runner }}
    permissions:
      contents: read
    steps:
      - if: inputs.artifact == ''
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # many projects take their version from a tag
          submodules: recursive
          persist-credentials: false
      - if: inputs.artifact != ''
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.artifact }}
          path: finished
      - uses: $/.github/actions/wheels
        with:
          arch: ${{ inputs.arch }}
          source: ${{ inputs.artifact != '' && 'finished/**/*.whl' || inputs.source }}
          options: ${{ inputs.options }}
          ignore: ${{ inputs.ignore }}
          python: ${{ inputs.python }}
          out: ${{ runner.temp }}/wheelhouse
      - uses: $/.github/actions/verify
        with:
          wheels: ${{ runner.temp }}/wheelhouse/*.whl
          ignore: ${{ inputs.ignore }}
          fail-on: ${{ inputs.fail-on }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.upload-as }}
          path: ${{ runner.temp }}/wheelhouse/
          if-no-files-found: error

  # A job of its own, so that the project's build code never runs beside a token that can write.
  # It asks for no permissions: a caller that only reads could then not start at all.
  publish: # zizmor: ignore[excessive-permissions]
    name: Publish the index
    needs: wheels
    if: inputs.publish
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.upload-as }}
          path: ${{ runner.temp }}/wheelhouse
      - uses: $/.github/actions/publish
        with:
          folder: ${{ runner.temp }}/wheelhouse
          pages-folder: ${{ inputs.pages-folder }}
          fail-on: broken # the job before has judged the rest, with `ignore`
