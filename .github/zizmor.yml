rules:
  # `./` is the same in our own workflows, and lets actionlint check the inputs.
  self-repository:
    disable: true
