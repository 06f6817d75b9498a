paths:
  .github/workflows/wheels.yml:
    # `$/` is this repository at the running commit. actionlint does not know it yet.
    ignore:
      - 'specifying action "\$/.+" in invalid format'
