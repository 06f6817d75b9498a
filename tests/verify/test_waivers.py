"""--ignore and --baseline."""

import json
import shutil

import pytest

from tests.binary.samples import write_wheel
from tests.verify.helpers import WHEEL_NAME, verify

FAILING_ON_12_1 = {"toy::hopper", "toy::specific", "toy::hidden"}


def failing(report):
    return {problem.op or problem.library for problem in report.problems}


@pytest.mark.parametrize(
    ("patterns", "waived"),
    [
        (["toy::hopper"], {"toy::hopper"}),
        (["specific", "hid*"], {"toy::specific", "toy::hidden"}),
        (["toy::h*"], {"toy::hopper", "toy::hidden"}),
        (["toy/*.so"], FAILING_ON_12_1),
        (["_C.so"], FAILING_ON_12_1),
        (["hop"], set()),
    ],
)
def test_ignore(their_wheel, patterns, waived):
    report = verify(their_wheel, "12.1", ignore=patterns)
    assert failing(report) == FAILING_ON_12_1 - waived
    assert {problem.op for problem in report.waived} == waived
    assert any("matches no op" in note for note in report.notes) == (not waived)


def test_ignore_on_the_command_line(cli, their_wheel):
    outcome = cli(their_wheel, "--arch", "12.1", "--ignore", "hopper, hidden", "--ignore", "spec*")
    assert outcome.code == 0
    assert outcome.out.endswith("PASS on 12.1: 3 gaps waived; 1 of 10 ops only partial\n")


@pytest.fixture
def baseline(their_wheel, tmp_path):
    """baseline(hopper="native") is a report on 12.1 in which that op had that status."""

    def write(encoding="utf-8", **earlier):
        document = json.loads(verify(their_wheel, "12.1").to_json())
        for op in document["ops"]:
            op["status"]["12.1"] = earlier.get(op["name"][5:], op["status"]["12.1"])
        document["ops"] = [op for op in document["ops"] if op["status"]["12.1"]]
        (tmp_path / "old.json").write_text(json.dumps(document), encoding)
        return tmp_path / "old.json"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_same_gaps_as_the_baseline_pass(cli, their_wheel, baseline, encoding):
    outcome = cli(their_wheel, "--arch", "12.1", "--baseline", baseline(encoding), "--json")
    assert (outcome.code, outcome.json["ok"]) == (0, True)
    assert {each["op"] for each in outcome.json["waived"]} == FAILING_ON_12_1


@pytest.mark.parametrize("before", ["native", "ptx", "partial", None])
def test_gap_that_is_new_fails(their_wheel, baseline, before):
    assert failing(verify(their_wheel, "12.1", baseline=baseline(hopper=before))) == {"toy::hopper"}


def test_sm_that_the_baseline_lacks_is_not_waived(their_wheel, baseline):
    report = verify(their_wheel, "9.0", "12.1", baseline=baseline())
    assert {str(problem.sm) for problem in report.problems} == {"9.0"}
    assert any("does not cover 9.0" in note for note in report.notes)


def test_weaker_status_that_passes_is_noted(their_wheel, baseline):
    report = verify(their_wheel, "12.1", baseline=baseline(portable="native"))
    assert report.ok
    assert "weaker than in the baseline: toy::portable (native to ptx on 12.1)" in report.notes


def test_library_is_followed_to_another_python(theirs, tmp_path):
    def wheel(library, tag):
        return write_wheel(tmp_path / WHEEL_NAME, {f"toy/_C.{tag}-linux-gnu.so": theirs / library})

    old = tmp_path / "old.json"
    old.write_text(verify(wheel("hopper.so", "cpython-311-x86_64"), "8.6").to_json())
    assert verify(wheel("hopper.so", "cpython-313-aarch64"), "8.6", baseline=old).ok
    old.write_text(verify(wheel("mixed.so", "cpython-311-x86_64"), "8.6").to_json())
    assert not verify(wheel("hopper.so", "cpython-313-aarch64"), "8.6", baseline=old).ok


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("FAIL", "not a JSON report"),
        ("[]", "not a JSON report"),
        ('{"schema": 2}', "upgrade"),
    ],
)
def test_bad_baseline(cli, their_wheel, tmp_path, content, cause):
    if content:
        (tmp_path / "old.json").write_text(content)
    outcome = cli(their_wheel, "--baseline", tmp_path / "old.json")
    assert outcome.code == 2 and cause in outcome.err


def test_baseline_needs_only_the_documented_keys(their_wheel, tmp_path):
    ops = [{"name": op, "library": "x.so", "status": {"12.1": "missing"}} for op in FAILING_ON_12_1]
    (tmp_path / "old.json").write_text(json.dumps({"schema": 1, "ops": ops}))
    assert verify(shutil.copy(their_wheel, tmp_path), "12.1", baseline=tmp_path / "old.json").ok
