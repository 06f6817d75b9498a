"""The steps that compile nothing, executed. Run by nox -s "rehearsal(quick)"."""

import re
import shutil
import subprocess

import pytest
import yaml

from archwheel import __version__
from archwheel.build.pack import manylinux_tag
from tests.foreign.projects import images
from tests.index.wheels import CPU, our_wheel, project_wheel
from tests.pipeline import samples
from tests.pipeline.runner import (
    ROOT,
    WORKFLOWS,
    Job,
    Run,
    StepFailed,
    copy_of_checkout,
    git,
    make_repository,
    published,
)


@pytest.fixture
def fat_wheel(nvcc, tmp_path):
    """Another project's, for 8.6 and 9.0."""
    images = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (86, 90)]
    source, library = ROOT / "tests/trace/sources/sibling.cu", tmp_path / "kernels.so"
    options = [
        "-shared",
        "-Xcompiler=-fPIC",
        "-cudart=none",
        f"-L{nvcc.parents[1]}/lib",
        "-lcudart",
    ]
    subprocess.run([nvcc, *images, source, *options, "-o", library], check=True)
    files = {"acme/__init__.py": b"", "acme/kernels.so": library.read_bytes()}
    return project_wheel(tmp_path, "acme", "1.0", files, manylinux_tag(CPU))


def test_a_private_repository_plans_and_publishes_its_release(tmp_path):
    remote = make_repository(copy_of_checkout(tmp_path / "remote"))
    run = Run(tmp_path / "run", remote, tag=f"v{__version__}", private=True)
    (run.artifacts / "release").mkdir(parents=True)
    wheel = our_wheel(run.artifacts / "release", __version__)

    compiling = dict.fromkeys(["checks", "wheels", "verify"], "success")
    results = run.workflow(WORKFLOWS / "release.yml", assume=compiling)
    assert (results["attest"], results["publish"]) == ("skipped", "success")
    assert '"cpu": "aarch64"' in run.log
    assert f"files/{wheel.name}" in published(remote)
    assert run.gh_log.read_text().splitlines() == [
        "a-token auth setup-git",
        "a-token api --method POST repos/owner/name/pages/builds",
    ]


def test_another_repository_slices_and_publishes_beside_its_docs(fat_wheel, tmp_path):
    (tmp_path / "remote").mkdir()
    (tmp_path / "remote/index.html").write_text("The docs")
    remote = make_repository(tmp_path / "remote")
    git(remote, "branch", "gh-pages")
    run = Run(tmp_path / "run", remote)
    (run.artifacts / "fat-wheel").mkdir(parents=True)
    shutil.copy(fat_wheel, run.artifacts / "fat-wheel")

    assert run.call(samples.SLICING) == {"wheels": "success", "publish": "success"}
    slices = sorted((run.artifacts / "per-gpu-wheels").iterdir())
    assert [images(each) for each in slices] == [[["sm_86"]], [["sm_90"]]]
    assert re.findall(r"PASS on (\S+)", run.log) == ["8.6", "9.0"]
    assert {f"whl/files/{each.name}" for each in slices} <= published(remote)
    assert git(remote, "show", "gh-pages:index.html") == "The docs"


def test_the_verify_action_passes_and_fails_as_a_step(fat_wheel, tmp_path):
    job = Job(Run(tmp_path / "run", remote=None))
    (job.workspace / "wheelhouse").mkdir()
    shutil.copy(fat_wheel, job.workspace / "wheelhouse")
    sample = samples.VERIFYING.replace("OWNER/archwheel", "$").replace("@COMMIT", "")
    job.steps(yaml.safe_load(sample), {})
    with pytest.raises(StepFailed, match=r"ended with 1:(?s:.*)12\.1"):
        job.steps(yaml.safe_load(sample.replace("9.0", "12.1")), {})
