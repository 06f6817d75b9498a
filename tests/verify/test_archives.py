"""Container images, conda packages and Windows libraries."""

import bz2
import gzip
import tarfile
import tempfile

import pytest

from archwheel.binary import limits
from archwheel.verify import render_text
from archwheel.verify.inputs import Selection
from tests.verify.helpers import table, verify
from tests.verify.packages import (
    CONDA_INDEX,
    as_bytes,
    conda_of,
    dll_of,
    dll_with,
    docker_files,
    oci_files,
    package_files,
    tar_of,
    wheel_of,
)

SITE = "opt/venv/lib/python3.12/site-packages"
NO_INDEX = {"oci-layout": "{}", "index.json": '{"manifests": null}'}


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return path


def as_folder(folder, files):
    for name, content in files.items():
        saved(folder / name, content)
    return folder


FORMS = {
    "docker save": lambda at, layers: saved(at / "a.tar", tar_of(docker_files(*layers))),
    "gzipped": lambda at, layers: saved(at / "a.tgz", gzip.compress(tar_of(docker_files(*layers)))),
    "untagged": lambda at, layers: saved(at / "a.tar", tar_of(docker_files(*layers) | NO_INDEX)),
    "OCI archive": lambda at, layers: saved(at / "a.oci", tar_of(oci_files(amd64=layers))),
    "OCI layout": lambda at, layers: as_folder(at / "layout", oci_files(amd64=layers)),
}


@pytest.mark.parametrize("form", FORMS)
def test_layers_and_deletions_are_applied(theirs, tmp_path, form):
    hopper, portable = theirs / "hopper.so", theirs / "portable.so"
    package = package_files("toy", {"toy/replaced.so": hopper, "toy/deleted.so": hopper})
    layers = [
        {f"{SITE}/{name}": content for name, content in package.items()}
        | {"gone/a.so": hopper, "emptied/old.so": hopper, "now-a-file/a.so": hopper}
        | {"./usr/lib/first.so": hopper, "usr/lib/second.so": (tarfile.LNKTYPE, "usr/lib/first.so")}
        | {"lib": (tarfile.SYMTYPE, "/usr/lib"), "root/.cache/uv/archive-v0/a.so": hopper},
        {f"{SITE}/toy/replaced.so": portable, f"{SITE}/toy/.wh.deleted.so": "", ".wh.gone": ""}
        | {"emptied/new.so": portable, "emptied/.wh..wh..opq": "", "now-a-file": "text"},
        {"usr/lib": None, "usr/lib/.wh.first.so": "", "lib/linked.so": portable},
    ]
    report = verify(FORMS[form](tmp_path, layers), "9.0")
    assert table(report.libraries) == {
        f"{SITE}/toy/replaced.so": "ptx",
        "emptied/new.so": "ptx",
        "usr/lib/linked.so": "ptx",
        "usr/lib/second.so": "native",
    }
    assert "The rest of " in render_text(report)
    assert ("toy", "1.0") in [(each.name, each.version) for each in report.distributions]


def test_image_for_several_cpus(cli, theirs, tmp_path):
    files = oci_files(
        amd64=[{"x86.so": theirs / "hopper.so"}], arm64=[{"arm.so": theirs / "hopper.so"}]
    )
    image = saved(tmp_path / "a.tar", tar_of(files))
    for cpu, library in ("x86_64", "x86.so"), ("aarch64", "arm.so"):
        assert list(table(verify(image, "9.0", selection=Selection(cpu=cpu)).libraries)) == [
            library
        ]
    outcome = cli(saved(image, tar_of(oci_files(amd64=[]))), "--cpu", "linux/arm64")
    assert outcome.code == 2 and "none for aarch64" in outcome.err


def conda_forms(folder, files):
    yield saved(folder / "toy-1.0-0 (1).conda", conda_of(files))
    yield saved(folder / "toy-1.0-0.tar.bz2", bz2.compress(tar_of(files | CONDA_INDEX)))


def test_conda_packages(theirs, tmp_path):
    files = {
        "lib/libtoy.so.1": theirs / "hopper.so",
        "lib/libtoy.so": (tarfile.SYMTYPE, "libtoy.so.1"),
    }
    for package in conda_forms(tmp_path, files):
        report = verify(package, "8.6", "9.0")
        assert table(report.libraries) == {"lib/libtoy.so.1": "missing native"}
        assert [each.label for each in report.distributions] == ["toy 1.0"]


def every_archive(folder, files):
    return [*conda_forms(folder, files), *(make(folder, [files]) for make in FORMS.values())]


def test_names_and_links_never_reach_the_disk(cli, theirs, tmp_path, monkeypatch):
    (scratch := tmp_path / "a/b/scratch").mkdir(parents=True)
    library = theirs / "hopper.so"
    files = {
        "../../up.so": library,
        f"{tmp_path}/absolute.so": library,
        "out": (tarfile.SYMTYPE, str(tmp_path)),
        "out/through.so": library,
        "outside.so": (tarfile.LNKTYPE, str(theirs / "portable.so")),
        "loop": (tarfile.SYMTYPE, "loop"),
        "loop/a.so": library,
    }
    archives = every_archive(tmp_path / "archives", files)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(tmp_path.rglob("*"))
    for archive in archives:
        assert set(table(verify(archive, "9.0").libraries).values()) == {"native"}
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("limit", ["MAX_WHEEL_ENTRIES", "MAX_WHEEL_BYTES", "MAX_FILE_BYTES"])
def test_limits_cover_them(cli, tmp_path, monkeypatch, limit):
    files = {"big": bytes(200_000)} | {f"{number}.txt": "" for number in range(30)}
    monkeypatch.setattr(limits, limit, 20 if "ENTRIES" in limit else 100_000)
    for archive in every_archive(tmp_path, files):
        outcome = cli(archive)
        assert outcome.code == 2 and "past the limit" in outcome.err, archive


def test_name_that_would_fill_the_memory(cli, tmp_path):
    outcome = cli(FORMS["OCI layout"](tmp_path, [{"a" * 3_000_000: ""}]))
    assert outcome.code == 2 and "one of its headers takes" in outcome.err


def test_damage_is_never_a_verdict(cli, theirs, tmp_path):
    for archive in every_archive(tmp_path, {"a.so": theirs / "hopper.so"}):
        file = (
            archive
            if archive.is_file()
            else max(archive.rglob("blobs/*/*"), key=lambda each: each.stat().st_size)
        )
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
        outcome = cli(archive, "--arch", "9.0")
        assert outcome.code == 2 and archive.name in outcome.err


def test_layer_with_a_damaged_header_is_not_taken_to_end_there(cli, theirs, tmp_path):
    files = docker_files({"a.txt": "", "a.so": theirs / "hopper.so"})
    name = next(iter(files))
    files[name] = files[name].replace(b"a.so", b"b.so", 1)
    outcome = cli(saved(tmp_path / "a.tar", tar_of(files)))
    assert outcome.code == 2 and "corrupt" in outcome.err


def test_windows_wheel_and_dll_are_judged_by_library(theirs, tmp_path):
    files = {f"toy/{name}.dll": dll_of(theirs / f"{name}.so") for name in ("hopper", "portable")}
    report = verify(wheel_of(tmp_path, "toy", files, tag="py3-none-win_amd64"), "8.6", "9.0")
    assert table(report.libraries) == {
        "toy/hopper.dll": "missing native",
        "toy/portable.dll": "ptx ptx",
    }
    alone = verify(saved(tmp_path / "hopper.DLL", files["toy/hopper.dll"]), "9.0")
    assert (alone.ok, alone.libraries[0].cpu) == (True, "x86_64")


@pytest.mark.parametrize("name", ["cublasLt64_12", "cudnn_ops64_9", "nvinfer_10"])
def test_nvidias_dlls_are_not_the_main_code(theirs, tmp_path, name):
    files = {"toy/toy_cuda.dll": theirs / "hopper.so", f"toy/{name}.dll": theirs / "portable.so"}
    files = {path: dll_of(library) for path, library in files.items()}
    report = verify(wheel_of(tmp_path, "toy", files, tag="py3-none-win_amd64"), "12.0")
    assert list(report.verdicts.values()) == ["broken"]


@pytest.mark.parametrize(
    ("strings", "code"),
    [
        (b"nvrtc64_120_0.dll", "compiled-at-run-time"),
        (b"cuModuleLoadData\0nvptx64", "compiled-at-run-time"),
        (b"cuModuleLoadData", "no-cuda-code"),
    ],
)
def test_dll_that_compiles_kernels_at_run_time(tmp_path, strings, code):
    report = verify(saved(tmp_path / "jit.dll", dll_with(b".rdata", strings)), "9.0")
    assert [each.code for each in report.problems + report.doubts] == [code]


def test_windows_helpers_in_a_linux_wheel_are_data(theirs, tmp_path):
    files = {"toy/a.so": theirs / "portable.so", "toy/a.dll": dll_of(theirs / "hopper.so")}
    assert table(verify(wheel_of(tmp_path, "toy", files), "8.6").libraries) == {"toy/a.so": "ptx"}
