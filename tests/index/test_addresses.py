"""Index addresses as people type them, catalogs from outside, and printed fixes."""

import json
import shlex
import socket
import sys

import pytest

from archwheel.arch.sm import Sm
from archwheel.cli import main
from archwheel.runtime import fixes, index_url
from tests.index.wheels import RELEASE


@pytest.fixture(autouse=True)
def empty_prefix(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr("site.ENABLE_USER_SITE", False)


@pytest.fixture
def dry_run(capsys, fake_gpus):
    fake_gpus()

    def run(*words):
        code = main(["install", "--dry-run", *map(str, words)])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "tail",
    [
        "",
        "/",
        "// ",
        "/index.html",
        "/#cu130",
        "/catalog.json",
        "/cu130",
        "/cu130/sm90/",
        "/cu130/sm90/archwheel/index.html",
        "/tools/",
    ],
)
def test_any_page_of_the_index_names_it(tail, index, dry_run):
    code, out, _ = dry_run("--index", index.url.rstrip("/") + tail, "--arch", "8.6")
    assert (code, shlex.split(out)[-1]) == (0, f"{index.url}cu130/sm86/archwheel/index.html")


def test_a_relative_folder_and_the_variable_name_it_too(index, dry_run, monkeypatch):
    monkeypatch.chdir(index.folder.parent)
    monkeypatch.setenv("ARCHWHEEL_INDEX", "project")
    code, out, _ = dry_run("--arch", "8.6", "--arch", "12.1")
    assert (code, shlex.split(out)[-1]) == (
        0,
        f"{index.folder.as_uri()}/cu130/archwheel/index.html",
    )


def test_a_stack_can_be_named_for_an_image_build(index, dry_run):
    _, out, _ = dry_run("--index", index.url, "--arch", "8.6", "--stack", "12.8", "--replace-torch")
    assert f"archwheel=={RELEASE}+cu128.sm86 torch==2.10.0 " in out


@pytest.mark.parametrize(
    ("words", "code", "reason"),
    [
        (["--arch", "8.6"], 2, "pass --index URL or set ARCHWHEEL_INDEX"),
        (["--index", "", "--arch", "8.6"], 2, "is not an index"),
        (["--index", "ftp://127.0.0.1/", "--arch", "8.6"], 2, "is not an index"),
        (["--index", "http://127.0.0.1:port/", "--arch", "8.6"], 2, "malformed"),
        (["--index", "no/such/folder", "--arch", "8.6"], 2, "has no catalog.json"),
        (["--index", "~no-such-user/x", "--arch", "8.6"], 2, "has no catalog.json"),
        (["--index", "{}wrong/", "--arch", "8.6"], 2, "has no catalog.json"),
        (["--index", "{}", "--arch", "8.5"], 2, "8.5"),
        (["--index", "{}", "--arch", "8.6", "archweel"], 2, "did you mean archwheel?"),
        (["--arch", "8.6", "{}"], 2, "the index's address after --index"),
        (["--index", "{}", "--arch", "8.6", "archwheel==9"], 1, "it has no such wheel"),
        (["--index", "{}"], 3, "as in an image build, name them: --arch"),
    ],
)
def test_bad_input_names_the_cause(words, code, reason, index, dry_run):
    result = dry_run(*(word.format(index.url) for word in words))
    assert result[:2] == (code, "")
    assert reason in result[2]


def test_a_server_that_is_down_is_a_failure_of_the_environment(dry_run):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/"
        code, _, error = dry_run("--index", url, "--arch", "8.6")
    assert code == 3
    assert f"cannot read {url}catalog.json" in error


@pytest.mark.parametrize(
    "spoil",
    [
        lambda row: row.update(filename="archwheel-1.0+cu130.sm86 --pre-py3-none-any.whl"),
        lambda row: row.update(filename="../archwheel-1.0-py3-none-any.whl"),
        lambda row: row.update(yanked="\x1b[2J"),
        lambda row: row.update(manifest=None),
        lambda row: row.update(size=None),
        lambda row: row["manifest"]["stack"].update(torch="2.11 --index-url x"),
        lambda row: row["manifest"]["stack"].update(name=[]),
        lambda row: row.update(root="../elsewhere"),
        lambda row: row.update(requires=["--index-url x"]),
        lambda row: row.update(sha256="0 --pre"),
        lambda row: row.clear(),
    ],
)
def test_a_spoilt_catalog_never_reaches_a_command_or_the_terminal(spoil, index, dry_run, tmp_path):
    catalog = json.loads((index.folder / "catalog.json").read_text())
    spoil(catalog["files"][0])
    (tmp_path / "catalog.json").write_text(json.dumps(catalog))
    code, out, error = dry_run("--index", tmp_path, "--arch", "8.6")
    assert (code, out) == (2, "")
    assert "is damaged" in error
    assert "\x1b" not in error


def test_fixes_name_the_variable_then_the_record_then_the_build(monkeypatch, tmp_path):
    sms = [Sm(12, 1), Sm(8, 6)]
    assert fixes.wheel_fix(sms).startswith("nox -s build -- --arch '8.6;12.1' && ")
    assert f" dist/archwheel-{RELEASE}+cu130.sm86.sm121-" in fixes.wheel_fix(sms)

    (tmp_path / "share/archwheel").mkdir(parents=True)
    (tmp_path / "share/archwheel/index.json").write_text('{"schema": 1, "index": "file:///a/"}')
    assert fixes.wheel_fix(sms).endswith("archwheel install --index file:///a/")

    monkeypatch.setenv("ARCHWHEEL_INDEX", "http://me:secret@127.0.0.1/")
    assert fixes.wheel_fix(sms, name_arch=True).endswith(
        """ install --index "$ARCHWHEEL_INDEX" --arch '8.6;12.1'"""
    )


def test_a_damaged_record_is_as_good_as_none(tmp_path):
    index_url.record_index("file:///a/")
    (tmp_path / "share/archwheel/index.json").write_text("{")
    assert index_url.known_index() is None


def test_a_build_fix_follows_torchs_cuda_where_that_can_compile_the_gpu():
    assert "--stack cu128" in fixes.build_command([Sm(8, 6)], "12.8")
    assert "torch==" not in fixes.build_command([Sm(8, 6)], "12.8")
    assert "--stack" not in fixes.build_command([Sm(12, 1)], "12.8")
    assert " torch==2.11.0 " in fixes.build_command([Sm(12, 1)], "12.8")
