name: archwheel verify
description: Fails unless every op in your CUDA wheels has real code for the GPUs that you name.

inputs:
  arch:
    description: >-
      The GPUs that the wheels must serve, such as "8.6;9.0;12.1". Required unless
      archwheel built or sliced them, since those name their own.
    default: ""
  wheels:
    description: Wheels, libraries or folders. One path or glob a line.
    default: dist/*.whl
  ignore:
    description: Ops and libraries whose gaps pass. One glob a line.
    default: ""
  baseline:
    description: A report from `archwheel verify --json`. Only gaps that are not in it fail.
    default: ""
  driver:
    description: The oldest NVIDIA driver to serve, such as 570.
    default: ""
  fail-on:
    description: The mildest verdict that fails, broken, gap or doubt. The default is gap.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"
        update-environment: false
    - name: Verify
      run: bash "$GITHUB_ACTION_PATH/../../../.ci/action" verify
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_WHEELS: ${{ inputs.wheels }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_DRIVER: ${{ inputs.driver }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
