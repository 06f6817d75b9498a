"""The terminal, JSON and Markdown reports, and the options that shape them."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
from markdown_it import MarkdownIt

from archwheel.verify import render_text
from archwheel.verify.names import printable
from tests.verify.helpers import AWKWARD_PATH, damaged, verify


def test_answer_comes_first_then_gaps_with_their_reasons(cli, their_wheel):
    outcome = cli(their_wheel, "--arch", "9.0", "--arch", "sm_121")
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert outcome.code == 1
    assert lines[:2] == [
        "toy 1.0 runs on an H100, except for 2 ops.",
        "toy 1.0 runs on SM 12.1, except for 3 ops.",
    ]
    assert re.fullmatch(
        r"Needs \w+, libcudart.so.13, glibc 2\.\d+ or later, driver 580 .*", lines[4]
    )
    assert re.match(r"Holds sm_86 \d+ kB, sm_90 ", lines[5])
    assert re.match(r"Slicing would save \d+ kB for 9.0, \d+ kB for 12.1", lines[6])
    start = lines.index("Fails 9.0 12.1")
    assert lines[start + 1 : start + 4] == [
        "toy::specific missing missing toy::specific_kernel",
        "9.0, 12.1: sm_120a runs on 12.0 only (built for sm_120a)",
        "toy::hidden missing stub toy::hidden_kernel",
    ]
    assert start < lines.index("Runs, with limits 9.0 12.1") < lines.index("Runs 9.0 12.1")
    verdict = "FAIL on 9.0 (H100), 12.1: 3 of 10 ops cannot run (2 on 9.0, 3 on 12.1)"
    assert lines[-1] == verdict


def test_verdict_names_only_the_gpus_that_fail(cli, theirs):
    last = cli(theirs / "hopper.so", "--arch", "8.6;9.0").out.splitlines()[-1]
    assert last == "FAIL on 8.6 (RTX 3090): 1 library cannot run. It passes on 9.0"


def test_long_report_is_brief_about_what_runs(cli, theirs, tmp_path):
    for name in "a.so", "b.so":
        shutil.copy(theirs / "ops.so", tmp_path / name)
    for name in "c.so", "d.so", "e.so":
        shutil.copy(theirs / "hopper.so", tmp_path / name)
    brief, full = (cli(tmp_path, "--arch", "9.0", *more).out for more in ([], ["--all"]))
    assert re.search(r"^  6 ops, 3 libraries +native$", brief, re.MULTILINE)
    assert brief.count("toy::portable") == 1 and "toy::everywhere" not in brief
    assert re.search(r"toy::everywhere +native", full)
    assert brief.endswith(": 2 of 10 ops cannot run\n")


def test_builds_of_one_op_are_told_apart_where_they_differ(cli, theirs, tmp_path):
    shutil.copy(theirs / "ops.so", tmp_path / "a.so")
    damaged(theirs / "ops.so", tmp_path / "b.so", "sm_90a")
    out = cli(tmp_path, "--arch", "9.0").out
    assert re.search(r"toy::hopper \(b.so\) +unknown", out)
    assert out.endswith(": 2 of 10 ops cannot run; 2 of 10 ops cannot be judged\n")


def test_every_sm_fits_a_narrow_terminal(their_wheel):
    lines = render_text(verify(their_wheel), width=80).splitlines()
    assert max(map(len, lines[1:])) <= 80


def test_json_follows_its_published_schema(cli, their_wheel):
    schema = cli("--schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    options = ["--arch", "12.1 ampere", "--kernels", "--ignore", "hopper", "--driver", "r580.65"]
    outcome = cli(their_wheel, "--json", *options)
    document = outcome.json
    jsonschema.validate(document, schema)
    assert set(document) == set(schema["properties"])
    assert (document["targets"], document["driver"]) == (["8.0", "8.6", "12.1"], 580)
    assert "ampere is" in outcome.err
    assert {
        "name": "_ZN3toy13hollow_kernelEPi",
        "demangled": "toy::hollow_kernel(int*)",
    }.items() <= next(each for each in document["kernels"] if "hollow" in each["name"]).items()
    assert "kernels" not in cli(their_wheel, "--json").json


def test_bytes_per_architecture_add_up_to_the_fatbins(cli, theirs):
    (library,) = cli(theirs / "mixed.so", "--json").json["libraries"]
    sizes = subprocess.run(["size", "-A", theirs / "mixed.so"], capture_output=True, text=True)
    section = int(re.search(r"\.nv_fatbin +(\d+)", sizes.stdout)[1])
    assert list(library["image_bytes"]) == ["sm_86", "sm_90", "sm_120"]
    assert section - 400 < sum(library["image_bytes"].values()) < section


def test_names_stay_text_in_the_terminal(cli, awkward_wheel):
    outcome = cli(awkward_wheel, "--arch", "8.6", "--kernels")
    assert outcome.out.replace("\n", "").isprintable()
    assert printable(AWKWARD_PATH) in outcome.out and r"<i>|\x1b[2J" in outcome.out


def test_names_stay_text_in_errors(cli, awkward_wheel, tmp_path):
    data = bytearray(awkward_wheel.read_bytes())
    data[len(data) // 2] ^= 0xFF
    (tmp_path / awkward_wheel.name).write_bytes(data)
    outcome = cli(tmp_path / awkward_wheel.name)
    assert printable(AWKWARD_PATH) in outcome.err and outcome.err.rstrip("\n").isprintable()


def test_names_stay_whole_in_json(cli, awkward_wheel):
    outcome = cli(awkward_wheel, "--arch", "8.6", "--json")
    assert outcome.json["libraries"][0]["path"] == AWKWARD_PATH
    assert outcome.out.isascii()


def test_names_stay_text_in_markdown(cli, awkward_wheel):
    text = cli(awkward_wheel, "--arch", "8.6", "--markdown", "--kernels").out
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [child for block in blocks for child in block.children or ()]
    assert {child.type for child in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert [child.content for child in inline].count(printable(AWKWARD_PATH)) == 2
    assert [child.content for child in inline].count("missing") == 3


def test_markdown_folds_away_what_runs(cli, their_wheel):
    gaps, folded = cli(their_wheel, "--arch", "12.1", "--markdown").out.split("<details>")
    assert gaps.startswith("## FAIL on 12.1")
    assert "| `toy::specific` | **missing** | `12.1: sm_120a runs on 12.0 only" in gaps
    assert "| `toy::everywhere` | native |" in folded


def test_terminal_gets_colour_and_a_progress_bar_and_json_stays_clean(their_wheel):
    def on_terminal(streams, *options):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "archwheel", "verify", their_wheel, "--arch=9.0", *options]
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
        wired = {"stdout": subprocess.PIPE, **dict.fromkeys(streams, theirs)}
        with subprocess.Popen(command, env=environment, **wired) as child:
            os.close(theirs)
            shown = b""
            with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
                while True:
                    shown += terminal.read(4096)
            return shown.decode(), child.stdout and child.stdout.read()

    shown, piped = on_terminal(["stderr"], "--json")
    assert "100%" in shown and json.loads(piped)["ok"] is False
    assert "\x1b[31mmissing\x1b[0m" in on_terminal(["stdout"])[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--driver", "12.8"], "not the CUDA version"),
        (["--arch", "8.66"], "8.66"),
        (["--jobs", "0"], "1 or more"),
        (["--html", "no/such/folder/a.html"], "a folder that exists"),
        (["--json", "--markdown"], "not allowed with"),
    ],
)
def test_bad_option(cli, their_wheel, options, cause):
    outcome = cli(their_wheel, *options)
    assert outcome.code == 2 and cause in outcome.err


def test_html_never_overwrites_a_wheel(cli, their_wheel, tmp_path):
    other = shutil.copy(their_wheel, tmp_path / "other.whl")
    assert cli("--html", other, their_wheel).code == 2
    assert other.read_bytes() == their_wheel.read_bytes()
