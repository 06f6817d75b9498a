name: archwheel verify
description: Fails unless every op in your CUDA wheels has real code for the GPUs that you name.

inputs:
  arch:
    description: The GPUs that the wheels must serve, such as "8.6;9.0;12.1".
    required: true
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

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install the verifier
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/archwheel"
        "$RUNNER_TEMP/archwheel/bin/python" -m pip install --quiet \
          --config-settings=arch=none "$GITHUB_ACTION_PATH/../../.."
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
    - name: Verify
      run: '"$RUNNER_TEMP/archwheel/bin/python" -I "$GITHUB_ACTION_PATH/run.py"'
      shell: bash
      env:
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_WHEELS: ${{ inputs.wheels }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_DRIVER: ${{ inputs.driver }}
