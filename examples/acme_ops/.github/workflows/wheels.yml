name: wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - name: Install the archwheel that pyproject.toml names
        run: |
          python - > "$RUNNER_TEMP/requirements.txt" <<'END'
          import tomllib
          with open("pyproject.toml", "rb") as file:
              print(*tomllib.load(file)["build-system"]["requires"], sep="\n")
          END
          python -m pip install -r "$RUNNER_TEMP/requirements.txt"
      - name: Build and verify a wheel for each GPU
        run: python -m archwheel build --arch fat --slice
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels
          path: dist/*.whl
