"""What may be named, and what bad input gets."""

import gzip
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from struct import pack

import pytest

from archwheel.arch.sm import sm_table
from archwheel.binary import limits
from archwheel.verify import scan
from archwheel.verify.inputs import Selection, find_inputs
from tests.binary.samples import patched, run, write_wheel
from tests.verify.helpers import WHEEL_NAME, table, verify


@pytest.fixture
def site(theirs, tmp_path, monkeypatch):
    """A site-packages folder with one distribution, which fails if it is imported."""
    package, info = tmp_path / "site/toy_kernels", tmp_path / "site/toy_dist-1.0.dist-info"
    package.mkdir(parents=True)
    info.mkdir()
    (package / "__init__.py").write_text("raise SystemExit('imported')")
    shutil.copy(theirs / "hopper.so", package / "libtoy.so.1")
    (package / "libtoy.so").symlink_to("libtoy.so.1")
    (package / "dangling.so").symlink_to("nowhere")
    (package / "loop").symlink_to("..")
    os.mkfifo(package / "pipe.so")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-dist\nVersion: 1.0\n")
    (info / "top_level.txt").write_text("toy_kernels\n")
    (info / "RECORD").write_text("toy_kernels/__init__.py,,\ntoy_kernels/libtoy.so.1,,\n")
    monkeypatch.syspath_prepend(package.parent)
    return package.parent


def test_folder(site):
    assert table(verify(site, "9.0").libraries) == {"toy_kernels/libtoy.so.1": "native"}


@pytest.mark.parametrize("name", ["toy-dist", "Toy_Dist", "toy_kernels"])
def test_installed_distribution(site, name):
    assert table(verify(name, "9.0").libraries) == {"toy_kernels/libtoy.so.1": "native"}


def test_editable_installation(site):
    info = site / "toy_dist-1.0.dist-info"
    (info / "RECORD").write_text("toy.pth,,\n")
    (info / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
    assert table(verify("toy-dist", "9.0").libraries) == {"toy_kernels/libtoy.so.1": "native"}


def test_folder_of_wheels_and_a_quoted_pattern(their_wheel, tmp_path):
    wheel = shutil.copy(their_wheel, tmp_path / "toy-1.0-py3-none-linux_x86_64 (1).whl")
    for name in tmp_path, tmp_path / "toy-*.whl":
        assert [each.name for each in verify(name, "9.0").inputs] == [str(wheel)]


def test_wheels_in_subfolders_are_all_read(cli, their_wheel, tmp_path):
    for folder in "x86", "arm", "venv/lib/python3.12/site-packages/bundled":
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(their_wheel, tmp_path / folder)
    read = [each.name for each in verify(tmp_path, "9.0").inputs]
    assert read == [str(tmp_path / folder / WHEEL_NAME) for folder in ("arm", "x86")]
    os.truncate(tmp_path / "arm" / WHEEL_NAME, 1000)
    outcome = cli(tmp_path, "--arch", "9.0")
    assert outcome.code == 2 and f"arm/{WHEEL_NAME}: it is truncated" in outcome.err


@pytest.mark.parametrize(
    "ending", [" (1).whl", "(2).whl", " copy.whl", " - Copy (2).whl", ".whl.1"]
)
def test_second_download_is_judged_as_the_first(cli, theirs, tmp_path, ending):
    name = f"toy-1.0-py3-none-manylinux_2_39_{platform.machine()}"
    wheel = write_wheel(tmp_path / (name + ending), {"toy/a.so": theirs / "hopper.so"})
    assert find_inputs([wheel])[0].wheel_name == f"{name}.whl"
    assert cli(wheel, "--arch", "9.0").code == 0


def test_installed_distribution_with_what_it_needs(site, monkeypatch):
    for name, needs in ("app", "middle[gpu]"), ("middle", 'toy-dist; extra == "gpu"'):
        (info := site / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\nRequires-Dist: {needs}\n")
    (site.parent / "app").mkdir()
    monkeypatch.chdir(site.parent)
    selection = Selection(with_dependencies=True)
    assert [row.name for row in verify("app", "9.0", selection=selection).distributions] == [
        "toy-dist"
    ]
    assert verify("middle", "9.0", selection=selection).libraries == []


def test_library_is_known_by_its_content_and_stored_wheels_are_read(theirs, tmp_path):
    files = {"toy/tool": theirs / "hopper.so", "toy/libcudart.so": "INPUT(libcudart.so.13)\n"}
    report = verify(write_wheel(tmp_path / WHEEL_NAME, files, zipfile.ZIP_STORED), "9.0")
    assert table(report.libraries) == {"toy/tool": "native"}
    assert report.notes[0] == "toy/libcudart.so is not a 64-bit library, and was not read"


def test_local_gpus_and_their_driver_are_the_default(cli, theirs, fake_gpus):
    fake_gpus("9.0", "8.6", "9.0")
    document = cli(theirs / "hopper.so", "--json").json
    assert (document["targets"], document["targets_from"]) == (["8.6", "9.0"], "local")
    fake_gpus("9.0", driver="570.86.15")
    outcome = cli(theirs / "hopper.so")
    assert outcome.code == 1
    assert "the driver is 570" in outcome.out


def test_no_target_gives_a_report_with_no_verdict(cli, their_wheel):
    outcome = cli(their_wheel, "--json")
    assert (outcome.code, outcome.json["ok"], outcome.json["problems"]) == (0, None, [])
    assert outcome.json["targets"] == list(map(str, sm_table()))
    assert "No verdict" in cli(their_wheel).out


@pytest.mark.parametrize("arch", [[], ["--arch", "8.6"]])
def test_wheel_with_no_cuda_code_fails(cli, tmp_path, arch):
    (tmp_path / "a.c").write_text("int f(void) { return 1; }")
    run("gcc", "-shared", tmp_path / "a.c", "-o", tmp_path / "a.so")
    wheel = write_wheel(tmp_path / WHEEL_NAME, {"toy/a.so": tmp_path / "a.so"})
    outcome = cli(wheel, *arch, "--json")
    assert (outcome.code, [each["code"] for each in outcome.json["problems"]]) == (
        1,
        ["no-cuda-code"],
    )


def directory_field(data, offset, value):
    """Changes a field of the first entry in the zip's directory."""
    return patched(data, data.index(b"PK\x01\x02") + offset, value)


DAMAGE = {
    "it is empty": lambda data: b"",
    "truncated or corrupt": lambda data: data[: len(data) // 2],
    "not a wheel, a library": lambda data: b"<html>404</html>",
    "build a wheel from it": gzip.compress,
    "toy/_C.so in": lambda data: patched(data, len(data) // 2, b"\xff" * 8),
    "checksum is wrong": lambda data: directory_field(data, 16, bytes(4)),
    "unpacks to more than": lambda data: directory_field(data, 24, pack("<I", 100)),
    "encrypted": lambda data: directory_field(data, 8, b"\x01"),
    "other than deflate": lambda data: directory_field(data, 10, b"\x0c"),
    "past the limit of 134,217,728": lambda data: patched(data, len(data) - 10, b"\xf0" * 4),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_bad_wheel_is_named_with_its_cause(cli, their_wheel, tmp_path, cause):
    bad = tmp_path / WHEEL_NAME
    bad.write_bytes(DAMAGE[cause](their_wheel.read_bytes()))
    outcome = cli(bad, "--arch", "8.6", "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert str(bad) in outcome.err and cause in outcome.err


@pytest.mark.parametrize(
    ("member", "content", "cause"),
    [
        ("toy/_C.so", lambda data: data[: len(data) // 2], "truncated or corrupt"),
        ("toy/_C.so", lambda data: data[:30], "truncated or corrupt"),
        ("toy/_C.so", lambda data: bytes(100), "not an ELF file"),
        ("toy/_C.pyd", lambda data: b"MZ", "corrupt Windows library"),
        ("toy/_C.dylib", lambda data: b"\xcf\xfa\xed\xfe", "for macOS"),
        ("archwheel/_native/manifest.json", lambda data: b"{", "damaged"),
    ],
)
def test_bad_file_inside_a_wheel(cli, theirs, tmp_path, member, content, cause):
    wheel = write_wheel(tmp_path / WHEEL_NAME, {member: content((theirs / "ops.so").read_bytes())})
    outcome = cli(wheel, "--arch", "8.6")
    assert outcome.code == 2
    assert member in outcome.err and cause in outcome.err


def test_zip_that_is_not_a_wheel(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.jpg", "pixels")
    outcome = cli(tmp_path / "photos.zip")
    assert outcome.code == 2 and "not a wheel" in outcome.err


@pytest.mark.parametrize(
    "name", ["no-such-project", "absent.whl", "", "x" * 5000, "~nobody-here/a"]
)
def test_name_that_is_nothing(cli, name):
    outcome = cli(name)
    assert outcome.code == 2 and "neither a file nor an installed distribution" in outcome.err


@pytest.mark.parametrize("name", ["python:3.12-slim", "localhost:5000/team/app:v1"])
def test_name_of_an_image_is_told_how_to_save_it(cli, name):
    assert f"docker save {name} -o" in cli(name).err


@pytest.mark.parametrize("limit", ["MAX_WHEEL_ENTRIES", "MAX_WHEEL_BYTES", "MAX_FILE_BYTES"])
def test_limits_refuse_before_anything_is_unpacked(cli, their_wheel, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    monkeypatch.delattr(scan, "_Scanner")
    outcome = cli(their_wheel)
    assert outcome.code == 2 and "past the limit of 1" in outcome.err


@pytest.mark.parametrize("broken", [False, True])
def test_nothing_is_left_behind_or_written_elsewhere(cli, theirs, tmp_path, monkeypatch, broken):
    scratch = tmp_path / "a/b/scratch"
    scratch.mkdir(parents=True)
    library = (theirs / "hopper.so").read_bytes()
    files = {"../../up.so": library, f"{tmp_path}/absolute.so": library[: 999 if broken else None]}
    wheel = write_wheel(tmp_path / WHEEL_NAME, files)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(scan, "_WORTH_SHARING_BYTES", 0)
    monkeypatch.chdir(scratch)
    before = set(tmp_path.rglob("*"))
    assert cli(wheel, "--arch", "9.0", "--jobs", "2").code == (2 if broken else 0)
    assert set(tmp_path.rglob("*")) == before


def test_runs_nothing_from_the_wheel_and_needs_no_torch_or_toolkit(theirs, toolkit, tmp_path):
    mark = tmp_path / "loaded"
    source = f'#include <fcntl.h>\n__attribute__((constructor)) void f() {{ creat("{mark}", 0); }}'
    (tmp_path / "a.cpp").write_text(source)
    objects = [tmp_path / "a.cpp", theirs / "hopper.o", toolkit.cudart]
    run("g++", "-shared", "-fPIC", *objects, "-o", tmp_path / "a.so")
    script = (
        "import sys; sys.modules['torch'] = None; import archwheel.cli as c; sys.exit(c.main())"
    )
    command = [sys.executable, "-c", script, "verify", tmp_path / "a.so", "--arch", "9.0"]
    result = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert not mark.exists()
