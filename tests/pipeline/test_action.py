import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.trace.samples import Compiler

ACTION = Path(__file__).resolve().parents[2] / ".github/actions/verify"


@pytest.fixture
def run_action(toolkit, made_once, require_tool, tmp_path):
    """Runs the action's script on a project whose dist/ holds a library for SM 8.0."""
    (tmp_path / "dist").mkdir()
    library = Compiler(toolkit, made_once, require_tool).sibling()
    shutil.copy(library, tmp_path / "dist/lib [1].so")
    action = yaml.safe_load((ACTION / "action.yml").read_text())

    def run(**given):
        inputs = {name: each.get("default", "") for name, each in action["inputs"].items()} | given
        environment = {
            name: inputs[re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", value)[1]]
            for name, value in action["runs"]["steps"][-1]["env"].items()
            if name.startswith("INPUT_")
        }
        environment["GITHUB_STEP_SUMMARY"] = str(tmp_path / "summary.md")
        environment["PYTHONPATH"] = str(ACTION.parents[2] / "python")
        command = [sys.executable, ACTION.parents[2] / ".ci/pipeline", "action", "verify"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    return run


def test_it_passes_and_fails_by_the_arch_list(run_action, tmp_path):
    assert run_action(wheels="dist/*.so", arch="8.0;8.6").returncode == 0
    result = run_action(wheels="\n dist/lib [1].so \n", arch="8.6\n12.1")
    assert result.returncode == 1
    assert "12.1" in (tmp_path / "summary.md").read_text()
    first, *_, last = result.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"


def test_its_options_reach_the_verifier(run_action):
    assert run_action(wheels="dist/*.so", arch="12.1", ignore="other\n*.so").returncode == 0
    assert run_action(wheels="dist/*.so", arch="8.0", driver="525").returncode == 1
    assert "sometimes" in run_action(wheels="dist", arch="8.0", **{"fail-on": "sometimes"}).stderr
    assert (
        "absent.json" in run_action(wheels="dist/*.so", arch="8.0", baseline="absent.json").stderr
    )


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({"wheels": "dist/*.so", "arch": " "}, "`arch` is required"),
        ({"arch": "8.0"}, "nothing matches 'dist/*.whl'"),
        ({"arch": "8.0", "wheels": ""}, "`wheels` is empty"),
    ],
)
def test_it_never_passes_with_nothing_to_judge(run_action, inputs, complaint):
    result = run_action(**inputs)
    assert result.returncode == 2
    assert complaint in result.stderr
