"""What actionlint and zizmor cannot know: our sessions, and the order of a release."""

import re
import subprocess
import sys
from itertools import product

import pytest

from archwheel.binary.trace.reach import reachable
from tests.pipeline.expressions import should_run
from tests.pipeline.runner import ROOT, read_yaml

WORKFLOWS = {path.stem: read_yaml(path) for path in (ROOT / ".github/workflows").glob("*.yml")}
RELEASE = WORKFLOWS["release"]["jobs"]


def sessions_in(text):
    lists = re.findall(r"(?:run:|stage) nox -s (.+?)(?: --|$)", text, re.MULTILINE)
    return {name.strip('"') for names in lists for name in names.split()} - {"$SESSION"}


def test_every_session_that_a_workflow_or_ci_runs_exists():
    command = [sys.executable, "-m", "nox", "--list"]
    listing = subprocess.check_output(command, cwd=ROOT, text=True)
    sessions = set(re.findall(r"^[-*] (\S+)", listing, re.MULTILINE))
    sessions |= {name.partition("(")[0] for name in sessions}
    files = [*(ROOT / ".github/workflows").glob("*.yml"), ROOT / ".ci/run"]
    used = sessions_in("".join(path.read_text() for path in files))
    used |= set(WORKFLOWS["scheduled"]["jobs"]["session"]["strategy"]["matrix"]["session"])
    assert {"tests", "wheels", "public_wheels", "compilers", "vllm", "transformers"} <= used
    assert used <= sessions


def test_pull_requests_run_every_session_of_the_local_ci():
    local, hosted = (
        {name.partition("(")[0] for name in sessions_in((ROOT / file).read_text())}
        for file in (".ci/run", ".github/workflows/ci.yml")
    )
    assert "tests" in local
    assert local <= hosted


def test_the_index_is_published_last_and_alone_may_write():
    needs = {name: job.get("needs", []) for name, job in RELEASE.items()}
    needs = {name: [each] if isinstance(each, str) else each for name, each in needs.items()}
    assert reachable(needs, ["publish"]) == RELEASE.keys()
    permissions = {name: job["permissions"].get("contents") for name, job in RELEASE.items()}
    assert [name for name, level in permissions.items() if level == "write"] == ["publish"]


def runs(job, results, ref_type="tag", private=False, **variables):
    github = {"ref_type": ref_type, "event": {"repository": {"private": private}}}
    needs = {name: {"result": results.get(name, "success")} for name in RELEASE[job]["needs"]}
    return should_run(RELEASE[job], {"github": github, "needs": needs, "vars": variables})


@pytest.mark.parametrize("job", ["attest", "publish"])
def test_only_a_tag_on_which_nothing_failed_is_released(job):
    needs = RELEASE[job]["needs"]
    for row in product(["success", "skipped", "failure", "cancelled"], repeat=len(needs)):
        results = dict(zip(needs, row, strict=True))
        wanting = {each for each in results.items() if each[1] != "success"}
        assert runs(job, results) == (wanting <= {("gpu", "skipped"), ("attest", "skipped")})
        assert not runs(job, results, ref_type="branch")


def test_a_private_repository_attests_only_if_it_says_that_it_can():
    assert not runs("attest", {}, private=True)
    assert runs("attest", {}, private=True, ATTEST="true")


def test_one_failed_job_of_a_matrix_cancels_no_other():
    jobs = [job for workflow in WORKFLOWS.values() for job in workflow["jobs"].values()]
    assert {job["strategy"].get("fail-fast") for job in jobs if "strategy" in job} == {False}
