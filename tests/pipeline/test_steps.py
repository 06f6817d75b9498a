import json
import platform
import shlex
import shutil
from dataclasses import replace

import pytest

from archwheel import __version__
from archwheel.build import backend
from archwheel.project.reader import read_project
from archwheel.project.stacks import find_stack, stack_table
from pipeline import container, release
from pipeline.cli import main
from tests.build.toy_tree import make_toy_tree, manifest_of


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "GITHUB_OUTPUT"):
        monkeypatch.delenv(name, raising=False)


def container_settings(stack, cpu, slices):
    words = container.environment(stack, cpu, slices)["CIBW_CONFIG_SETTINGS"]
    return dict(word.split("=", 1) for word in shlex.split(words))


def test_the_matrix_has_each_published_stack_on_each_of_its_cpus(tmp_path, monkeypatch):
    output = tmp_path / "output"
    monkeypatch.setenv("GITHUB_OUTPUT", str(output))
    assert main(["matrix", "--tag", f"v{__version__}"]) == 0
    outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
    jobs = {(job["stack"], job["cpu"]) for job in json.loads(outputs["matrix"])}
    published = [stack for stack in stack_table().values() if stack.published]
    assert jobs == {(stack.name, cpu) for stack in published for cpu in stack.cpus}
    for cpu in find_stack().cpus:
        fat = f"{outputs['gpu-wheel-prefix']}{cpu}.whl"
        assert ".fat-" in fat
        assert fat in release.wheel_names("default", cpu)


def test_a_tag_that_is_not_the_version_is_refused(capsys):
    assert main(["matrix", "--tag", "v99.0"]) == 2
    assert f"tag v{__version__}" in capsys.readouterr().err


@pytest.mark.parametrize("stack", [name for name, each in stack_table().items() if each.published])
def test_the_backend_names_the_fat_wheel_as_the_release_expects(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(release.ROOT)
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "a folder"))
    settings = container_settings(stack, "x86_64", tmp_path)
    folder = backend.prepare_metadata_for_build_wheel(str(tmp_path), settings)
    assert release.wheel_names(stack, "x86_64")[0].startswith(folder.removesuffix(".dist-info"))


@pytest.mark.installers
def test_the_containers_build_compiles_once_for_all_its_wheels(tmp_path, monkeypatch, capsys):
    table = make_toy_tree(tmp_path / "sources") / "pyproject.toml"
    header = "[tool.archwheel]\n"
    table.write_text(
        table.read_text().replace(header, f'{header}release_targets = ["8.6", "9.0"]\n')
    )
    monkeypatch.chdir(table.parent)
    settings = container_settings("default", platform.machine(), tmp_path / "slices")
    whole = backend.build_wheel(str(tmp_path), settings | {"build-dir": str(tmp_path / "build")})
    wheels = [tmp_path / whole, *sorted((tmp_path / "slices").glob("*.whl"))]
    targets = [list(map(str, manifest_of(wheel).targets)) for wheel in wheels]
    assert targets == [["8.6", "9.0"], ["8.6"], ["9.0"]]
    assert capsys.readouterr().err.count("Compiling ") == 1


def test_the_tables_size_limits_hold_for_a_collected_release(
    built_wheel, tmp_path, monkeypatch, capsys
):
    strict = replace(read_project(release.ROOT), max_fat_mb=0.1)
    monkeypatch.setattr(release, "read_project", lambda root: strict)
    monkeypatch.setattr(release, "wheel_names", lambda stack, cpu: [built_wheel.name])
    shutil.copy(built_wheel, tmp_path)
    assert main(["collect", str(tmp_path)]) == 1
    assert "the limit is 0.1 MB" in capsys.readouterr().err


def test_half_a_release_is_not_collected(tmp_path, capsys):
    names = [
        name for job in release.matrix() for name in release.wheel_names(job["stack"], job["cpu"])
    ]
    stray = names[0].replace(__version__, "0.0.1")
    for name in [*names[1:], stray]:
        (tmp_path / name).touch()
    assert main(["collect", str(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert f"{names[0]} is missing" in message
    assert f"{stray} is no part" in message

    (tmp_path / stray).rename(tmp_path / names[0])
    assert main(["collect", str(tmp_path)]) == 2  # whole, but empty files do not verify
    assert not list(tmp_path.glob("*.tar.gz"))
