"""Verdicts on healthy installations and on known failures, as verdicts.toml lists them."""

import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from archwheel.arch.parse import parse_arch_list
from archwheel.verify import Verdict, render_text, verify_paths

TABLE = tomllib.loads(Path(__file__).with_name("verdicts.toml").read_text())


def rows(kind):
    return pytest.mark.parametrize("row", TABLE[kind].values(), ids=TABLE[kind].keys())


def verify(path, arch, driver=None):
    asked = parse_arch_list(arch)
    return verify_paths([path], asked.targets, driver=driver, cpus=asked.cpus, jobs=2)


@pytest.fixture
def installed(tmp_path):
    """A fresh environment. uv links its files from the cache, so it takes no room of its own."""

    def install(requirements, *options):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path], check=True)
        options = ["--python", tmp_path, "--only-binary=:all:", *options]
        subprocess.run([*uv, "pip", "install", *options, *requirements], check=True)
        return tmp_path

    return install


@rows("healthy")
def test_healthy_software_raises_no_false_alarm(installed, row):
    report = verify(installed(row["install"]), "8.6;9.0")
    assert Verdict.BROKEN not in report.verdicts.values(), render_text(report)
    found = {canonicalize_name(each.name): each for each in report.distributions}
    for name, verdicts in row["verdicts"].items():
        assert " ".join(found[name].verdicts.values()) == verdicts, name
    for sm in report.targets:
        real = [gap for key in (str(sm), "all") for gap in row.get("gaps", {}).get(key, ())]
        gaps = {
            each.op or Path(library).name
            for each in report.problems
            for library in each.libraries or [each.code]
            if each.sm in (sm, None)
        }
        assert not {gap for gap in gaps if not any(fnmatchcase(gap, each) for each in real)}


@rows("known")
def test_known_case(installed, public_wheel, row):
    if "install" in row:
        path = installed(row["install"])
        if "then" in row:
            uv = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", path]
            subprocess.run([*uv, "--no-deps", "--only-binary=:all:", row["then"]], check=True)
    else:
        path = public_wheel(row["wheel"], row.get("cpu", "x86_64"))
    report = verify(path, row["arch"], row.get("driver"))
    assert " ".join(report.verdicts.values()) == row["verdict"]
    causes = {(each.code, each.op) for each in report.problems + report.doubts}
    assert "code" not in row or (row["code"], row.get("op")) in causes
