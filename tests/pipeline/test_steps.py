import json
import shlex
import subprocess
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from archwheel.arch.parse import fat_sms
from archwheel.build import backend
from archwheel.errors import InputError
from archwheel.project.stacks import find_stack, stack_table
from tests.index.wheels import RELEASE, our_wheel

ROOT = Path(__file__).resolve().parents[2]
_spec = spec_from_file_location("pipeline", ROOT / ".ci/pipeline.py")
pipeline = module_from_spec(_spec)
_spec.loader.exec_module(pipeline)


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "GITHUB_OUTPUT"):
        monkeypatch.delenv(name, raising=False)


def test_the_matrix_has_each_published_stack_on_each_of_its_cpus(tmp_path, monkeypatch):
    output = tmp_path / "output"
    monkeypatch.setenv("GITHUB_OUTPUT", str(output))
    assert pipeline.main(["matrix", "--tag", f"v{RELEASE}"]) == 0
    outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
    jobs = {(job["stack"], job["cpu"]) for job in json.loads(outputs["matrix"])}
    published = [stack for stack in stack_table().values() if stack.published]
    assert jobs == {(stack.name, cpu) for stack in published for cpu in stack.cpus}
    for cpu in find_stack().cpus:
        wheels = pipeline.release_wheels("default", cpu)
        assert wheels[f"{outputs['gpu-wheel-prefix']}{cpu}.whl"] == "fat"


def test_a_tag_that_is_not_the_version_is_refused(capsys):
    assert pipeline.main(["matrix", "--tag", "v99.0"]) == 2
    assert f"tag v{RELEASE}" in capsys.readouterr().err


@pytest.mark.parametrize("stack", [name for name, each in stack_table().items() if each.published])
def test_the_backend_names_each_wheel_as_the_release_expects(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "a folder"))
    wheels = pipeline.release_wheels(stack, "x86_64")
    assert list(wheels.values()) == ["fat", *map(str, fat_sms(find_stack(stack).cuda))]
    for name, arch in wheels.items():
        words = pipeline.cibuildwheel_environment(stack, "x86_64", arch)["CIBW_CONFIG_SETTINGS"]
        settings = dict(word.split("=", 1) for word in shlex.split(words))
        folder = backend.prepare_metadata_for_build_wheel(str(tmp_path), settings)
        assert name.startswith(folder.removesuffix(".dist-info") + "-")


def test_half_a_release_is_not_collected(tmp_path, capsys):
    names = [
        name
        for job in pipeline.matrix()
        for name in pipeline.release_wheels(job["stack"], job["cpu"])
    ]
    stray = names[0].replace(RELEASE, "0.0.1")
    for name in [*names[1:], stray]:
        (tmp_path / name).touch()
    assert pipeline.main(["collect", str(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert f"{names[0]} is missing" in message
    assert f"{stray} is no part" in message

    (tmp_path / stray).rename(tmp_path / names[0])
    assert pipeline.main(["collect", str(tmp_path)]) == 2  # whole, but empty files do not verify
    assert not list(tmp_path.glob("*.tar.gz"))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_each_release_adds_one_commit_to_the_published_index(tmp_path, require_tool):
    require_tool("git")
    remote = tmp_path / "remote"
    git(tmp_path, "init", "--initial-branch=main", remote)
    git(remote, "commit", "--allow-empty", "--message=Sources")
    wheels = [our_wheel(tmp_path, version) for version in ("1.0", "1.1")]
    commits = []
    for number, wheel in enumerate([*wheels, wheels[1]]):
        clone = tmp_path / f"clone{number}"
        git(tmp_path, "clone", remote, clone)
        pipeline.commit_index([wheel], clone)
        git(clone, "push", "origin", "gh-pages")
        commits.append(git(remote, "rev-parse", "gh-pages"))
    assert commits[0] != commits[1] == commits[2]
    files = git(remote, "ls-tree", "-r", "--name-only", "gh-pages").split()
    assert {f"files/{wheel.name}" for wheel in wheels} | {".nojekyll", "index.html"} <= set(files)

    broken = tmp_path / wheels[0].name.replace("1.0", "1.2")
    broken.write_bytes(b"not a wheel")
    with pytest.raises(InputError):
        pipeline.commit_index([broken], clone)
    assert git(clone, "rev-parse", "gh-pages") == commits[2]
    assert len(git(clone, "worktree", "list").splitlines()) == 1
