import zipfile
from pathlib import Path

import nox

from archwheel.errors import InputError
from archwheel.formats.manifest import MANIFEST_PATH, Manifest
from sessions import install


@nox.session
@nox.parametrize("newest", [nox.param(False, id="own"), nox.param(True, id="newest")])
def load(session: nox.Session, newest: bool) -> None:
    """Install a built wheel and load it under its own stack's torch, or under the newest torch."""
    wheel = Path(session.invoked_from, *session.posargs[:1])
    if len(session.posargs) != 1 or not zipfile.is_zipfile(wheel):
        session.warn("Name one compiled wheel: nox -s load -- dist/archwheel-...whl")
        raise SystemExit(InputError.exit_code)
    with zipfile.ZipFile(wheel) as archive:
        stack = Manifest.from_json(archive.read(MANIFEST_PATH)).stack
    install(session, *(["--upgrade", "torch"] if newest else [f"torch=={stack.torch}"]))
    install(session, "--force-reinstall", "--no-deps", str(wheel))
    install(session, str(wheel))
    session.run("python", "-I", "tests/build/load_check.py")
