"""python .ci/pipeline STEP, as the nox sessions and the composite actions call it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pipeline.cli import main

sys.exit(main(sys.argv[1:]))
