"""The jobs that compile, executed. Run by nox -s "rehearsal(whole)"."""

import re
import shutil

import pytest

from archwheel import __version__
from pipeline.release import matrix, wheel_names
from tests.build.toy_tree import make_toy_tree
from tests.foreign.projects import images, kernel, shell_project
from tests.pipeline import samples
from tests.pipeline.runner import (
    ROOT,
    WORKFLOWS,
    Run,
    copy_of_checkout,
    make_repository,
    published,
    read_yaml,
)

_WHEELS_STEP = 'nox -s wheels -- --stack "$STACK" --platform "$CPU"'
# The backend as the container calls it, with conda-forge's compiler for that of the image.
_WITHOUT_CONTAINER = f"""
    {_WHEELS_STEP} --dry-run
    pip wheel . --verbose --no-deps --wheel-dir dist/release -C release=dist/release \
      -C stack="$STACK" -C platform="$CPU" -C manylinux=true
"""
_CI_JOBS = read_yaml(WORKFLOWS / "ci.yml")["jobs"]


@pytest.mark.parametrize("job", _CI_JOBS)
def test_a_pull_request(job, tmp_path):
    remote = make_repository(copy_of_checkout(tmp_path / "remote"))
    run = Run(tmp_path / "run", remote, variables={"PYTEST_ADDOPTS": "--collect-only --quiet"})
    others = dict.fromkeys(_CI_JOBS.keys() - {job}, "skipped")
    assert run.workflow(WORKFLOWS / "ci.yml", assume=others)[job] == "success"
    assert "was successful" in run.log


def test_a_release_of_every_stack_and_cpu_compiles_once_a_job(tmp_path):
    remote = make_toy_tree(tmp_path / "remote")
    for folder in (".ci", ".github", "sessions"):
        shutil.copytree(ROOT / folder, remote / folder)
    instead = {_WHEELS_STEP: _WITHOUT_CONTAINER}
    run = Run(tmp_path / "run", make_repository(remote), tag=f"v{__version__}", instead=instead)

    results = run.workflow(WORKFLOWS / "release.yml", assume={"checks": "success"})
    assert results["publish"] == "success"
    assert len(re.findall(r"^ *Compiling cu", run.log, re.MULTILINE)) == len(matrix())
    expected = {name for job in matrix() for name in wheel_names(job["stack"], job["cpu"])}
    expected |= {f"archwheel-{__version__}{end}" for end in ("-py3-none-any.whl", ".tar.gz")}
    assert set(run.attested) == expected
    assert {f"files/{name}" for name in expected} <= published(remote)


@pytest.mark.parametrize(("tag", "publishing"), [("v1.0", "success"), (None, "skipped")])
def test_another_repository_builds_and_publishes_on_a_tag(tag, publishing, tmp_path):
    script = "nvcc -shared -Xcompiler -fPIC -arch=sm_75 scale.cu -o pkg/libscale.so"
    remote = shell_project(tmp_path / "remote", script, {"scale.cu": kernel("scale")})
    run = Run(tmp_path / "run", make_repository(remote), tag=tag)

    assert run.call(samples.BUILDING) == {"wheels": "success", "publish": publishing}
    wheels = sorted((run.artifacts / "per-gpu-wheels").iterdir())
    assert [{name for unit in images(each) for name in unit} for each in wheels] == [
        {"sm_86"},
        {"sm_90"},
    ]
    if tag:
        assert {f"files/{each.name}" for each in wheels} <= published(remote)
