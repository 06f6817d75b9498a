import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from archwheel.formats.manifest import LIBRARY_PATH
from tests.build.toy_tree import AMBIENT, FAMILIES, MXFP8_SMS, ROOT, make_toy_tree, manifest_of


@pytest.fixture(autouse=True, scope="module")
def no_ambient_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in (*AMBIENT, *(name for name in os.environ if name.startswith("SCCACHE_"))):
            patch.delenv(name, raising=False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def fresh_tree(tmp_path):
    return make_toy_tree(tmp_path / "sourcés (v1.0)")


@pytest.fixture(scope="session")
def builds(built_wheel, made_once, tmp_path_factory):
    """Each SM's manifest and library. Only what the README's wheel lacks is compiled."""

    def build(name, sms, *options):
        present = set(map(str, manifest_of(built_wheel).targets))
        if not (lacking := [sm for sm in sms if sm not in present]):
            return []
        # A folder of its own: another list in the same one would undo the README's build.
        command = [sys.executable, "-m", "archwheel", "build", ROOT, "--arch", ";".join(lacking)]
        command += [*options, "--build-dir", ROOT / "build" / name, "--out"]
        return made_once(name, lambda out: subprocess.run([*command, out], check=True)).glob(
            "*.whl"
        )

    found = {}
    more = [*build("families", FAMILIES), *build("mxfp8", MXFP8_SMS, "--ops", "mxfp4_moe")]
    for wheel in (built_wheel, *more):
        with zipfile.ZipFile(wheel) as archive:
            library = Path(archive.extract(LIBRARY_PATH, tmp_path_factory.mktemp("library")))
        manifest = manifest_of(wheel)
        found |= {str(sm): (sm, manifest, library) for sm in manifest.targets}
    return found
