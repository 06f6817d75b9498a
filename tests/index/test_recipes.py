"""The blocks of docs/recipes.md, run as written, and `install` in a locked project."""

import re
import shutil
from pathlib import Path

import pytest

from tests.index.environments import Environment, serving

TEXT = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
DOCKERFILE, LOCKED, PUBLISH_SLICES, EACH_MACHINE, SHARED = re.findall(
    r"```\w+\n(.*?)```", TEXT, re.S
)
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'


def run(environment, script):
    result = environment.shell(f"set -e\n{script}")
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def served(root, command, foreign, release_files):
    assert command("add", release_files[0], *foreign.slices("8.6;9.0"))[0] == 0
    with serving(root) as server:
        yield server.url.rstrip("/")


def test_a_docker_image_with_no_gpu(served, make_environment, fake_gpus):
    fake_gpus(driver=None)
    environment = make_environment(torch=False, tools=False)
    environment.variables["INDEX"] = served
    lines = re.findall(r"^RUN (.*)", DOCKERFILE, re.M)
    assert "acme 1.0+sm86 runs on" in run(environment, "\n".join(lines)).stdout
    assert environment.shell(lines[-1].replace("RTX 3090", "H100")).returncode == 1
    assert environment.shell(lines[-1].replace("580", "535")).returncode == 1


@pytest.fixture
def locked_project(served, make_environment, release_files):
    environment = make_environment(torch=False)
    environment.variables = {"INDEX": served, "UV_PROJECT_ENVIRONMENT": "venv", "UV_NO_CONFIG": "0"}
    (environment.folder / "pyproject.toml").write_text(PROJECT)
    return environment


def test_uv_add_with_a_lock_file(locked_project):
    run(locked_project, LOCKED)
    assert locked_project.version("acme") == "1.0+sm86"
    assert "sha256:" in (locked_project.folder / "uv.lock").read_text()


def test_install_says_that_uv_run_undoes_it_and_how_to_keep_it(locked_project):
    install = 'archwheel install acme --index "$INDEX" --arch 9.0'
    run(locked_project, "uv add acme")
    warning = run(locked_project, install).stderr
    assert "`uv run` and `uv sync` will undo this" in warning
    assert locked_project.version("acme") == "1.0+sm90"

    run(locked_project, re.search(r"uv add .*", warning)[0])
    run(locked_project, "uv run true")
    assert locked_project.version("acme") == "1.0+sm90"
    assert "undo" not in run(locked_project, f"{install} --dry-run").stderr


def test_a_mixed_fleet(foreign, tmp_path, release_files, fake_gpus):
    environment = Environment(tmp_path / "env", torch=False).put(release_files[0])
    environment.variables["INDEX"] = "site"
    shutil.copy(foreign.wheel(), environment.folder)
    run(environment, PUBLISH_SLICES)
    for sm, version in [("8.9", "1.0+sm86"), ("9.0", "1.0+sm90")]:
        fake_gpus(sm)
        run(environment, EACH_MACHINE)
        assert environment.version("acme") == version
    run(environment, SHARED)
    assert environment.version("acme") == "1.0+sm86.sm90"
