"""Which back end serves an op on a GPU, and why. Works without torch."""
