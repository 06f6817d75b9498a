"""Runs workflows as GitHub would: each job in a fresh clone of a local remote, each step in bash.

Only GitHub's own actions and the `gh` command are stand-ins.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import yaml

from tests.pipeline.expressions import evaluate, expand, should_run

ROOT = Path(__file__).resolve().parents[2]
WORKFLOWS = ROOT / ".github/workflows"
# How this machine reaches its packages, and where it keeps them.
_INHERITED = re.compile(
    r"HOME$|LANG$|MAX_JOBS|ARCHWHEEL_CACHE|XDG_|PIP_|UV_|CONDA|MAMBA|.*(SSL|CA_BUNDLE|_PROXY)", re.I
)


class StepFailed(Exception):
    pass


def read_yaml(path):
    document = yaml.safe_load(path.read_text())
    return {"on" if key is True else key: value for key, value in document.items()}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message=Sources")
    return folder


def copy_of_checkout(folder):
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def published(remote):
    return set(git(remote, "ls-tree", "-r", "--name-only", "gh-pages").split())


def with_defaults(declared, given):
    assert given.keys() <= declared.keys(), f"no such inputs: {given.keys() - declared.keys()}"
    return {name: each.get("default", "") for name, each in declared.items()} | given


class Run:
    """One run in the repository `remote`. `instead` maps a step's command to another."""

    def __init__(self, folder, remote, *, tag=None, private=False, instead=None, variables=None):
        self.folder, self.remote = folder, remote
        self.instead, self.variables = instead or {}, variables or {}
        self.artifacts, self.gh_log = folder / "artifacts", folder / "gh.log"
        self.attested, self.log = [], ""
        self.github = {
            "ref_type": "tag" if tag else "branch",
            "ref_name": tag or "main",
            "token": "a-token",
            "event": {"repository": {"private": private}},
        }
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/gh").write_text(f'#!/bin/sh\necho "$GH_TOKEN $*" >> "{self.gh_log}"\n')
        (folder / "bin/gh").chmod(0o755)
        for client in filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))):
            (folder / "bin" / Path(client).name).symlink_to(client)

    def workflow(self, path, inputs=None, *, assume=None):
        """Each job's result. `assume` has the results of jobs that are not to be run."""
        workflow, done = read_yaml(path), {}
        declared = (workflow["on"].get("workflow_call") or {}).get("inputs", {})
        shared = {
            "github": self.github,
            "vars": {},
            "inputs": with_defaults(declared, inputs or {}),
        }
        for name, job in workflow["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            contexts = shared | {"needs": {each: done[each] for each in needs}}
            done[name] = {"result": "skipped", "outputs": {}}
            if not should_run(job, contexts):
                continue
            done[name]["result"] = (assume or {}).get(name, "success")
            if name not in (assume or {}):
                for matrix in _combinations(expand(job.get("strategy", {}), contexts)):
                    after = Job(self).steps(job["steps"], contexts | {"matrix": matrix})
                    done[name]["outputs"] = expand(job.get("outputs", {}), after)
        return {name: each["result"] for name, each in done.items()}

    def call(self, text):
        """Runs the one job of a caller's workflow, which uses one of ours."""
        (job,) = yaml.safe_load(text)["jobs"].values()
        path = re.fullmatch(r".+?/(\.github/workflows/.+)@.+", job["uses"])[1]
        return self.workflow(ROOT / path, expand(job["with"], {"github": self.github}))


def _combinations(strategy):
    matrix = strategy.get("matrix", {})
    rows = product(*matrix.values())
    return matrix.get("include") or [dict(zip(matrix, row, strict=True)) for row in rows]


class Job:
    def __init__(self, run):
        self.run = run
        self.temp = Path(tempfile.mkdtemp(prefix="job-", dir=run.folder))
        self.workspace = self.temp / "workspace"
        self.workspace.mkdir()
        self.path = [run.folder / "bin", "/usr/bin", "/bin"]

    def steps(self, steps, contexts, action=None):
        contexts = contexts | {"steps": {}, "runner": {"temp": str(self.temp)}}
        for step in steps:
            if not evaluate(step.get("if", "true"), contexts):
                continue
            if "run" in step:
                outputs = self._bash(step["run"], expand(step.get("env", {}), contexts), action)
            elif step["uses"].startswith("actions/cache@"):
                continue
            else:
                outputs = self._use(step["uses"], expand(step.get("with", {}), contexts))
            contexts["steps"][step.get("id")] = {"outputs": outputs}
        return contexts

    def _bash(self, command, variables, action):
        command = self.run.instead.get(command, command)
        output = self.temp / "output"
        output.write_text("")
        environment = {name: value for name, value in os.environ.items() if _INHERITED.match(name)}
        environment |= {
            "PATH": os.pathsep.join(map(str, self.path)),
            "CI": "true",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GITHUB_ACTION_PATH": action or "",
            "GITHUB_OUTPUT": output,
            "GITHUB_REPOSITORY": "owner/name",
            "GITHUB_STEP_SUMMARY": self.temp / "summary.md",
            "RUNNER_TEMP": self.temp,
        }
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", command],
            cwd=self.workspace,
            env=environment | self.run.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.run.log += result.stdout
        if result.returncode:
            raise StepFailed(f"{command}\nended with {result.returncode}:\n{result.stdout[-6000:]}")
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _use(self, name, inputs):
        if name.startswith("actions/"):
            stand_in = name.removeprefix("actions/").partition("@")[0].replace("-", "_")
            return getattr(self, f"_{stand_in}")(inputs)
        folder = {".": self.workspace, "$": ROOT}[name[0]] / name[2:]
        action = read_yaml(folder / "action.yml")
        inputs = with_defaults(action.get("inputs", {}), inputs)
        self.steps(action["runs"]["steps"], {"github": self.run.github, "inputs": inputs}, folder)

    def _checkout(self, inputs):
        depth = [] if inputs.get("fetch-depth") == 0 else ["--depth=1"]
        git(self.workspace, "clone", *depth, self.run.remote.as_uri(), ".")

    def _setup_python(self, inputs):
        """This Python, whatever the version asked for, with nothing but pip."""
        python = self.temp / "python/bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        if inputs.get("update-environment", True):
            self.path.insert(0, python.parent)
        return {"python-path": str(python)}

    def _files(self, pattern):
        path = self.workspace / pattern
        files = list(path.iterdir() if path.is_dir() else path.parent.glob(path.name))
        assert files, f"nothing matches {pattern}"
        return files

    def _upload_artifact(self, inputs):
        (self.run.artifacts / inputs["name"]).mkdir(parents=True)
        for file in self._files(inputs["path"]):
            shutil.copy(file, self.run.artifacts / inputs["name"])

    def _download_artifact(self, inputs):
        found = list(self.run.artifacts.glob(inputs.get("name") or inputs["pattern"]))
        assert found, f"there is no artifact for {inputs}"
        for artifact in found:
            apart = "" if "name" in inputs or inputs.get("merge-multiple") else artifact.name
            folder = self.workspace / inputs["path"] / apart
            shutil.copytree(artifact, folder, dirs_exist_ok=True)

    def _attest_build_provenance(self, inputs):
        if self.run.github["event"]["repository"]["private"]:
            raise StepFailed("this plan does not let a private repository attest")
        self.run.attested += [file.name for file in self._files(inputs["subject-path"])]
