"""The build hooks, called directly. test_installers.py calls them through pip and uv."""

import tarfile
import zipfile

import pytest

from archwheel import __version__
from archwheel.build import backend
from tests.build.toy_tree import metadata_of

KIT = [
    f"archwheel/_kit/{name}"
    for name in (
        "cmake/targets.cmake",
        "csrc/include/archwheel/launch.cuh",
        "examples/acme_ops/.gitignore",
        "examples/acme_ops/.github/workflows/wheels.yml",
    )
]


@pytest.fixture(autouse=True)
def in_the_tree(fresh_tree, monkeypatch, tmp_path):
    monkeypatch.chdir(fresh_tree)
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("settings", "variable", "gpus", "compiles"),
    [
        ({}, "", [], False),
        ({}, "", ["8.6"], True),
        ({}, "8.6", [], True),
        ({}, "none", ["8.6"], False),
        ({"arch": "None"}, "8.6", ["8.6"], False),
        ({"--arch": ["8.6", "9.0"]}, "none", [], True),
        ({"arch": "7.5", "allow_fallback": "true"}, "", [], True),
    ],
)
def test_what_decides_on_compiling(
    fake_gpus, monkeypatch, tmp_path, settings, variable, gpus, compiles
):
    fake_gpus(*gpus)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", variable)
    requirements = backend.get_requires_for_build_wheel(settings)
    assert bool(requirements) == compiles
    assert not [each for each in requirements if "torch" in each or "nvidia" in each]
    folder = backend.prepare_metadata_for_build_wheel(str(tmp_path), settings)
    assert folder == f"archwheel-{__version__}.dist-info"
    assert ("Requires-Dist: torch>=" in (tmp_path / folder / "METADATA").read_text()) == compiles


def test_the_tools_wheel_is_pure_and_fetches_nothing(tmp_path):
    wheel = tmp_path / backend.build_wheel(str(tmp_path))
    assert wheel.name.endswith("-py3-none-any.whl")
    assert "Requires-Dist: torch" not in metadata_of(wheel)
    names = zipfile.ZipFile(wheel).namelist()
    assert {"archwheel/build/backend.py", "archwheel/project/stacks.toml", *KIT} <= set(names)
    assert not [name for name in names if "_native" in name]
    assert not (tmp_path / "cache").exists()


def test_the_sdist_has_the_sources_and_leaves_its_dependencies_open(fresh_tree, tmp_path):
    for stray in ("build/object.o", "dist/old.whl", "my-index/page.html", ".env"):
        (fresh_tree / stray).parent.mkdir(exist_ok=True)
        (fresh_tree / stray).touch()
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as archive:
        members = {member.name.split("/", 1)[1]: member for member in archive}
        assert b"Dynamic: Requires-Dist" in archive.extractfile(members["PKG-INFO"]).read()
    needed = {"CMakeLists.txt", "cmake/launcher.sh", "csrc/probe/sm80.cu", ".gitignore"}
    assert needed | {"python/archwheel/build/backend.py"} <= set(members)
    assert not [name for name in members if name.startswith(("build/", "dist/", "my-", ".env"))]


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"arch": "12.8"}, "from -C arch"),
        ({"arch": ""}, "empty"),
        ({"archs": "8.6"}, "try arch"),
        ({"arch": "8.6", "slice": "true"}, "nox -s build"),
        ({"arch": "7.5"}, "-C NAME=VALUE"),
        ({"arch": "8.6", "manylinux": "maybe"}, "true or false"),
        ({"ops": "probe"}, "no arch list"),
    ],
)
def test_bad_settings_end_the_first_hook(capsys, settings, hint):
    with pytest.raises(SystemExit) as stop:
        backend.get_requires_for_build_wheel(settings)
    assert stop.value.code == 2
    assert hint in capsys.readouterr().err


def test_an_editable_install_does_not_pretend_to_compile(tmp_path, capsys):
    with pytest.raises(SystemExit):
        backend.build_editable(str(tmp_path), {"arch": "8.6"})
    assert "leave out -e" in capsys.readouterr().err
    assert backend.build_editable(str(tmp_path)).endswith("-py3-none-any.whl")
