"""This machine against what is installed. Never imports torch or Triton itself."""
