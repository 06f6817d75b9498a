name: archwheel wheels
description: One wheel for each GPU, built from a project or sliced from its finished wheels.

inputs:
  arch:
    description: The GPUs, such as "8.6;9.0;12.1".
    required: true
  source:
    description: >-
      A folder, an sdist or a requirement to build, or finished wheels to slice, such as dist/*.whl.
      One a line.
    default: .
  options:
    description: More options for `archwheel build` or `archwheel slice`, quoted as in a shell.
    default: ""
  ignore:
    description: Ops and libraries whose gaps pass. One glob a line.
    default: ""
  python:
    description: The Python to build for.
    default: "3.12"
  out:
    description: The folder for the wheels.
    default: wheelhouse

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: ${{ inputs.python }}
        update-environment: false
    - name: Build or slice
      run: bash "$GITHUB_ACTION_PATH/../../../.ci/action" wheels
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_SOURCE: ${{ inputs.source }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_OUT: ${{ inputs.out }}
