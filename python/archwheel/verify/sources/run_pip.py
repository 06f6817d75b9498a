"""`python run_pip.py PYTHON_VERSION CPU ARGUMENT...` is pip, unable to build, on that machine.

pip's own options fall short twice: --only-binary still builds a source that is named by its URL,
and --platform and --python-version leave environment markers as they are here.
"""

import platform
import runpy
import sys
from pathlib import Path
from typing import Any


def _refuse_programs(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen" and Path(arguments[0]).name != "keyring":
        raise PermissionError("a package has no wheel, and archwheel builds nothing to verify it")


if __name__ == "__main__":
    version, cpu = sys.argv.pop(1), sys.argv.pop(1)
    vars(platform).update(
        machine=lambda: cpu,
        python_version=lambda: version,
        python_version_tuple=lambda: tuple(version.split(".")),
    )
    sys.addaudithook(_refuse_programs)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
