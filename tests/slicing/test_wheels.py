"""The wheel around the libraries, and the command."""

import os
import pty
import random
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

import pytest
from installer.sources import WheelFile

from archwheel.arch.parse import parse_arch_list
from archwheel.binary.elf import Elf
from archwheel.cli import main
from archwheel.errors import ArchwheelError
from archwheel.formats.manifest import distribution_manifest
from archwheel.slicing import archive, describe_wheel, rewrite_wheel
from tests.binary.samples import patched
from tests.slicing.samples import LIBRARY, make_wheel, run, sliced

TAGS = "py3-none-linux_x86_64.whl"
INFO = "acme-1.0.dist-info"


@pytest.fixture
def command(capsys, tmp_path):
    def call(wheel, *options, out=tmp_path / "out"):
        code = main(["slice", str(wheel), "--out", str(out), *options])
        return code, *capsys.readouterr()

    return call


def files_of(wheel):
    with zipfile.ZipFile(wheel) as file:
        WheelFile(file).validate_record()
        return {name: file.read(name) for name in file.namelist()}


@pytest.mark.parametrize(
    ("options", "versions"),
    [
        ([], ["1.0+sm86", "1.0+sm90"]),
        (["--together"], ["1.0+sm86.sm90"]),
        (["--together", "--keep-version"], ["1.0"]),
    ],
)
def test_standard_output_is_the_paths(command, wheel, tmp_path, options, versions):
    code, output, errors = command(wheel, "--arch", "8.6", "--arch", "H100", *options)
    paths = [tmp_path / f"out/acme-{version}-{TAGS}" for version in versions]
    assert (code, output.splitlines()) == (0, list(map(str, paths)))
    assert sorted((tmp_path / "out").iterdir()) == paths
    assert "1 of 2 kernels have no code for 8.6" in errors


@pytest.mark.parametrize("installer", [["pip", "install", "-q"], ["uv", "pip", "install", "-q"]])
def test_a_pin_on_the_public_version_installs_it(maker, tmp_path, installer):
    files = {LIBRARY: maker.library(), "acme-1.0.data/scripts/tool": "#!/bin/sh\n"}
    result, site = sliced(make_wheel(tmp_path, files)), tmp_path / "site"
    options = ["--no-index", "--no-cache-dir", "--find-links", result.path.parent, "--target", site]
    subprocess.run([sys.executable, "-m", *installer, *options, "acme==1.0"], check=True)
    (installed,) = distributions(path=[str(site)])
    assert (installed.version, distribution_manifest(installed)) == ("1.0+sm86", result.manifest)
    assert (site / "bin/tool").exists()


def test_all_else_in_the_wheel_stays(maker, tmp_path):
    metadata = "Summary: café\nLicense: a\n  Version: 3\n\nVersion: 1.0 is in the text\r\n"
    others = {'acme/naïve, "odd" name.txt': b"text", f"{INFO}/licenses/LICENSE": b"free"}
    files = others | {LIBRARY: maker.library(), f"{INFO}/RECORD.jws": "of the old RECORD"}
    wheel = make_wheel(tmp_path, files, f"acme-1.0-7-{TAGS}", metadata)
    with zipfile.ZipFile(wheel, "a") as file:
        file.write("/bin/true", "acme/program")
    result = sliced(wheel).path
    assert result.name == f"acme-1.0+sm86-7-{TAGS}"
    found = {name.replace("1.0+sm86", "1.0"): each for name, each in files_of(result).items()}
    assert found[f"{INFO}/METADATA"].decode().endswith(f"Version: 1.0+sm86\n{metadata}")
    assert found.items() >= others.items() and f"{INFO}/RECORD.jws" not in found
    run("unzip", "-q", result, "-d", tmp_path / "site")
    assert os.access(tmp_path / "site/acme/program", os.X_OK)


def test_the_output_is_reproducible(wheel, tmp_path):
    (tmp_path / "other").mkdir()
    again = [sys.executable, "-m", "archwheel", "slice", wheel, "--arch", "8.6;9.0"]
    environment = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    subprocess.run(again, cwd=tmp_path / "other", env=environment, check=True, umask=0o077)
    first = sliced(wheel).path
    assert (tmp_path / "other/dist" / first.name).read_bytes() == first.read_bytes()


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("acme-1.0-py3-none-linux_x86_64 (1).whl", "1.0+sm86"),
        (f"Acme-1.0%2Bcu12torch2.8cxx11abiTRUE-{TAGS}", "1.0+cu12torch2.8cxx11abitrue.sm86"),
    ],
)
def test_names_as_they_are_downloaded(wheel, name, version):
    assert sliced(wheel.rename(wheel.with_name(name))).path.name == f"acme-{version}-{TAGS}"


def test_a_file_that_no_longer_matches_its_record_is_named(maker, tmp_path):
    files = {LIBRARY: maker.library(), "acme/a.py": "", f"{INFO}/RECORD": "acme/a.py,sha256=x,1\n"}
    assert "acme/a.py was changed" in sliced(make_wheel(tmp_path, files)).notes[-1]


def test_rewriting_the_version_the_tag_and_the_requirements(maker, tmp_path):
    kept = ["torch[opt]; extra == 'all'", "torchvision"]
    metadata = "".join(f"Requires-Dist: {each}\n" for each in ["Torch>=1.7", *kept])
    wheel = make_wheel(tmp_path, {LIBRARY: maker.library()}, metadata=metadata)
    manifest = describe_wheel(wheel, parse_arch_list("8.6"))
    manifest = replace(manifest, version="1.0+cu130.sm86", platform="manylinux_2_28_x86_64")
    options = {"requires": ["torch>=2.11,<2.12"], "extra": {"variant.json": b"{}"}}
    result = rewrite_wheel(wheel, tmp_path / "out", manifest, **options)
    assert result.name == "acme-1.0+cu130.sm86-py3-none-manylinux_2_28_x86_64.whl"
    assert files_of(result)[LIBRARY] == maker.library().read_bytes()
    (inside,) = distributions(path=[str(result)])
    assert inside.requires == ["torch>=2.11,<2.12", *kept]
    assert inside.read_text("WHEEL").endswith("false\nTag: py3-none-manylinux_2_28_x86_64\n")
    assert inside.read_text("variant.json") == "{}"


def test_a_zip_past_the_old_limits(tmp_path):
    """It has 65,536 files, after a gap of 4 GiB that takes no room on disk."""
    with (tmp_path / "spool").open("w+b") as spool, (tmp_path / "wide.zip").open("wb") as file:
        member = archive.compressed([b"text"], spool)
        file.seek(1 << 32)
        archive.write_zip(file, dict.fromkeys(map(str, range(1 << 16)), member))
    with zipfile.ZipFile(tmp_path / "wide.zip") as file:
        assert (len(file.namelist()), file.read("65535")) == (1 << 16, b"text")


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"../up.py": ""}, None, "no plain path"),
        ({"/etc/up.py": ""}, None, "no plain path"),
        ({"acme\\..\\..\\up.py": ""}, None, "no plain path"),
        ({"acme/\x1b[2J\n.py": ""}, None, "no plain path"),
        ({f"{INFO}/METADATA": "Name: ../../up\nVersion: 1.0\n"}, None, "was renamed"),
        ({f"{INFO}/METADATA": "Name: acme\nVersion: 1.0/../../up\n"}, None, "was renamed"),
        ({f"{INFO}/METADATA": b"\xff\x1b"}, None, "was renamed"),
        ({f"{INFO}/WHEEL": None}, None, "has no WHEEL"),
        ({f"{INFO}/archwheel.json": "{"}, None, "is damaged"),
        ({"other-1.dist-info/METADATA": ""}, None, "2 .dist-info folders"),
        ({}, f"acme-2.0-{TAGS}", "was renamed"),
        ({}, "acme-1.0-py3-none-..%2F..%2Fup.whl", "not named as a wheel"),
        ({}, "acme-1.0.tar.gz", "archwheel build"),
        ({}, "acme-1.0-py3-none-win_amd64.whl", "only Linux wheels"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(command, maker, tmp_path, files, name, message):
    wheel = make_wheel(tmp_path, {LIBRARY: maker.library()} | files)
    wheel = wheel.rename(wheel.with_name(name or wheel.name))
    code, output, errors = command(wheel, "--arch", "8.6", out=tmp_path / "a/b/out")
    assert (code, output) == (2, "")
    assert message in errors and errors.removesuffix("\n").isprintable()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [wheel]


@pytest.mark.parametrize("member", [LIBRARY, "acme/__init__.py", None])
def test_a_corrupt_wheel_writes_nothing(command, wheel, tmp_path, member):
    data = wheel.read_bytes()
    if member:
        with zipfile.ZipFile(wheel) as file:
            crc = file.getinfo(member).CRC.to_bytes(4, "little")
    wheel.write_bytes(data.replace(crc, bytes(4)) if member else data[:-100])
    code, _, errors = command(wheel, "--arch", "8.6;9.0")
    assert code == 2 and "download or build it again" in errors
    assert not list(tmp_path.glob("out/*"))


def test_requests_that_cannot_be_met(command, wheel, tmp_path):
    before = wheel.read_bytes()
    for path, options, out, message in [
        (wheel, ["8.6", "--keep-version"], tmp_path, "would replace"),
        (wheel, ["8.6;9.0", "--keep-version"], tmp_path / "out", "add --together"),
        (wheel, ["8.6"], wheel / "out", "choose another folder"),
        (tmp_path, ["8.6"], tmp_path / "out", "is a folder"),
        ("vllm==0.17.0", ["8.6"], tmp_path / "out", "pip download"),
    ]:
        code, _, errors = command(path, "--arch", *options, out=out)
        assert code == 2 and message in errors
    assert (list(tmp_path.iterdir()), wheel.read_bytes()) == ([wheel], before)


def test_a_full_disk_leaves_nothing(command, wheel, tmp_path, monkeypatch):
    write_zip = archive.write_zip

    def fills_up(file, members):
        write_zip(file, members)
        if any("sm90" in name for name in members):
            with Path("/dev/full").open("wb", buffering=0) as full:
                full.write(b"x")

    monkeypatch.setattr(archive, "write_zip", fills_up)
    code, _, errors = command(wheel, "--arch", "8.6;9.0")
    assert code == 3 and "No space" in errors and str(tmp_path / "out") in errors
    assert not list((tmp_path / "out").iterdir())


def test_damaged_headers_give_a_slice_or_a_clear_error(maker, tmp_path):
    data, dice = maker.library().read_bytes(), random.Random(11)
    elf = Elf(data)
    tables = [(16, 64 + 56 * len(elf.segments)), (elf.section_table_offset, len(data))]
    outcomes = set()
    for _ in range(120):
        at = dice.randrange(*dice.choice(tables)) // 8 * 8
        value = dice.choice([0, 1, 2**63, 2**64 - 1, dice.randrange(len(data))]).to_bytes(
            8, "little"
        )
        wheel = make_wheel(tmp_path, {LIBRARY: patched(data, at, value)})
        try:
            outcomes.add(bool(sliced(wheel)))
        except ArchwheelError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_a_terminal_shows_progress(wheel, tmp_path):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "archwheel", "slice", wheel, "--arch", "8.6", "--out", tmp_path]
    with subprocess.Popen(words, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"100%" in shown and LIBRARY.encode() in shown
