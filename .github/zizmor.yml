rules:
  # actionlint does not know the `$/` spelling that this rule asks for.
  self-repository:
    disable: true
