import json

import pytest

from archwheel import __version__
from archwheel.project.stacks import find_stack, stack_table
from pipeline import release
from pipeline.cli import main


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "GITHUB_OUTPUT"):
        monkeypatch.delenv(name, raising=False)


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
