name: archwheel publish
description: Adds wheels to the index on the gh-pages branch of the repository that is checked out.

inputs:
  folder:
    description: The folder with the wheels, and the sdist if there is one.
    default: wheelhouse
  pages-folder:
    description: Where on the site the index lives. The default is its root.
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
    - name: Let git push
      run: gh auth setup-git
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
    - name: Add to the index
      run: bash "$GITHUB_ACTION_PATH/../../../.ci/action" publish
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_FOLDER: ${{ inputs.folder }}
        INPUT_PAGES_FOLDER: ${{ inputs.pages-folder }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        GH_TOKEN: ${{ github.token }}
    # A push with the job's own token does not start a Pages build.
    - name: Ask Pages to serve it
      run: |
        gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds" ||
          echo "::warning::The index is pushed but not served. Set Pages to deploy from gh-pages."
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
