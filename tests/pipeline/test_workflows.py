"""What actionlint and zizmor cannot know: our sessions, and the order of a release."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from archwheel.binary.trace.reach import reachable

ROOT = Path(__file__).resolve().parents[2]
WORKFLOWS = ROOT / ".github/workflows"


def test_every_session_that_a_workflow_runs_exists():
    command = [sys.executable, "-m", "nox", "--list"]
    listing = subprocess.check_output(command, cwd=ROOT, text=True)
    sessions = set(re.findall(r"^[-*] (\S+)", listing, re.MULTILINE))
    text = "".join(path.read_text() for path in WORKFLOWS.glob("*.yml"))
    lists = re.findall(r"run: nox -s (.+?)(?: --|$)", text, re.MULTILINE)
    used = {name.strip('"') for names in lists for name in names.split()}
    assert {"tests", "wheels", "publish"} <= used <= sessions


def test_the_index_is_published_last_and_alone_may_write():
    jobs = yaml.safe_load((WORKFLOWS / "release.yml").read_text())["jobs"]
    needs = {name: job.get("needs", []) for name, job in jobs.items()}
    needs = {name: [each] if isinstance(each, str) else each for name, each in needs.items()}
    assert reachable(needs, ["publish"]) == jobs.keys()
    writers = [name for name, job in jobs.items() if job["permissions"].get("contents") == "write"]
    assert writers == ["publish"]
    # `!cancelled()` turns off the usual wait for success, so each result must be asked for.
    for name, job in jobs.items():
        if "cancelled()" in job.get("if", ""):
            assert all(f"needs.{each}.result == 'success'" in job["if"] for each in needs[name])
