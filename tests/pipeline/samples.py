"""The workflows that docs/pipeline.md shows."""

import re

from tests.pipeline.runner import ROOT

_PAGE = (ROOT / "docs/pipeline.md").read_text()
BUILDING, SLICING, VERIFYING = re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)
