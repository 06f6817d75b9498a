import shutil
from pathlib import Path

import nox

from sessions import PINNED_TORCH, ROOT, group, install, run_python
from sessions.gpu_wheel import INSTALLED_ONLY

_PROJECT = ROOT / "examples/acme_ops"


@nox.session(default=False)
def examples(session: nox.Session) -> None:
    """Build the example project's slices, and run its tests on one, with no archwheel beside it."""
    install(session, *group("runtime"), "pytest>=9", PINNED_TORCH)
    out = Path(session.create_tmp(), "wheels").absolute()
    shutil.rmtree(out, ignore_errors=True)
    options = ["--arch", "8.6;9.0", "--slice", f"--out={out}", f"--build-dir={ROOT}/build/examples"]
    run_python(session, "-m", "archwheel", "build", str(_PROJECT), *options)
    install(session, "--force-reinstall", "--no-deps", *map(str, out.glob("*.sm86-*.whl")))
    with session.chdir(_PROJECT):
        run_python(session, "-m", "pytest", "-p", "no:cacheprovider", "tests", env=INSTALLED_ONLY)
