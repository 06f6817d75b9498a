"""Each op of the table in pyproject.toml, and support(), which says whether one runs on a GPU."""

# The build writes this package into the wheel.
from ._archwheel import *  # noqa: F403
