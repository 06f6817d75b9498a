import io
import shutil
import subprocess
import tarfile

import pytest

from archwheel.build.foreign.source import copy_source, read_source
from archwheel.cli import main
from archwheel.errors import InputError
from tests.build.toy_tree import ROOT
from tests.foreign.projects import snapshot, write


def names(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def copy(text, tmp_path):
    return copy_source(read_source(str(text)), tmp_path / "copy")


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "tiny-1.0", {"setup.py": "raise SystemExit('it ran')", "a/k.cu": ""})


def test_what_an_earlier_build_left_is_not_copied(project, tmp_path):
    stale = [
        "build/temp.linux-x86_64-cpython-312/k.o",
        "build/lib.linux-x86_64-cpython-312/k.so",
        "a/_C.cpython-312-x86_64-linux-gnu.so",
        "out/CMakeCache.txt",
        "env/pyvenv.cfg",
    ]
    write(project, dict.fromkeys([*stale, "build/generate.py", "a/libvendor.so"], ""))
    kept = ["a/k.cu", "a/libvendor.so", "build/generate.py", "setup.py"]
    assert names(copy(project, tmp_path)) == kept


def test_a_write_through_a_link_stays_in_the_copy(project, tmp_path):
    write(tmp_path, {"LICENSE": "theirs"})
    (project / "LICENSE").symlink_to("../LICENSE")
    (project / "b").symlink_to(project / "a")
    before = snapshot(project)
    root = copy(project, tmp_path)
    assert (root / "LICENSE").read_text() == "theirs"
    write(root, {"LICENSE": "changed", "b/k.cu": "changed"})
    assert snapshot(project) == before


@pytest.mark.parametrize("other", [".git/HEAD", "unrelated/file"])
@pytest.mark.parametrize("path", ["'../csrc/k.cu'", "join('..', 'csrc')", "x.parents[1] / 'csrc'"])
def test_a_subproject_gets_its_repository_or_the_neighbours_that_it_names(tmp_path, path, other):
    files = {other: "", "csrc/k.cu": "", "python/setup.py": f"sources = [{path}]"}
    root = copy(write(tmp_path / "repository", files) / "python", tmp_path)
    assert (root / "../csrc/k.cu").is_file()
    assert (root.parent / other).exists() == (other == ".git/HEAD")


@pytest.mark.parametrize("form", ["gztar", "zip"])
@pytest.mark.parametrize("spelling", ["{path}", "{uri}", "tiny @ {uri}", "Tiny[extra] >= 1"])
def test_an_sdist_is_unpacked_and_none_of_it_runs(project, tmp_path, monkeypatch, form, spelling):
    path = shutil.make_archive(tmp_path / "index/tiny-1.0", form, tmp_path, project.name)
    empty = write(tmp_path / "empty", {"index.html": ""})
    monkeypatch.setenv("UV_DEFAULT_INDEX", empty.as_uri())
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    assert names(copy(spelling.format(path=path, uri=f"file://{path}"), tmp_path)) == names(project)


def test_a_download_with_another_hash_is_refused(project, tmp_path):
    path = shutil.make_archive(tmp_path / "tiny-1.0", "gztar", tmp_path, project.name)
    with pytest.raises(InputError, match="sha256"):
        copy(f"file://{path}#sha256={'0' * 64}", tmp_path)


def test_a_git_requirement_is_checked_out_at_its_revision(project, tmp_path, require_tool):
    git = [require_tool("git"), "-C", project, "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for words in ("init", "add .", "commit -m one", "tag v1", "rm a/k.cu", "commit -m two"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    assert (copy(f"tiny @ git+{project.as_uri()}@v1", tmp_path) / "a/k.cu").is_file()


def test_an_sdist_with_a_table_is_built_from_its_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sdist = shutil.make_archive(tmp_path / "acme_ops-1", "gztar", ROOT / "examples", "acme_ops")
    assert main(["build", sdist, "--arch", "none", "--build-dir", "work"]) == 0
    (wheel,) = (tmp_path / "dist").glob("acme_ops-*-py3-none-any.whl")
    assert capsys.readouterr().out == f"{wheel}\n"


@pytest.mark.parametrize(("name", "link"), [("../../escaped", ""), ("tiny/link", "../../..")])
def test_an_sdist_cannot_write_outside_its_folder(tmp_path, name, link):
    (tmp_path / "deep").mkdir()
    with tarfile.open(tmp_path / "bad.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = (tarfile.SYMTYPE if link else tarfile.REGTYPE), link
        archive.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="not safe to unpack"):
        copy(tmp_path / "bad.tar.gz", tmp_path / "deep")
    assert names(tmp_path) == ["bad.tar.gz"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("./absent", "there is no folder or file './absent'"),
        ("absent.tar.gz", "there is no folder or file"),
        ("absent==1", "no sdist of absent==1"),
        ("x" * 300 + "/", "there is no folder or file"),
        (".", "did you mean"),
        ("tiny-1.0-py3-none-any.whl", "archwheel slice"),
        ("cut.tar.gz", "download it again"),
        ("tiny-1.0/a/k.cu", "is not a whole .tar.gz"),
        ("tiny-1.0 --arch 12.8", "looks like a CUDA version"),
        ("--arch 12.8 ./tiny-1.0", "looks like a CUDA version"),
        ("tiny-1.0 --arch none", "name GPUs"),
        ("tiny-1.0 --torch two", "such as 2.11.0"),
        ("tiny-1.0 --with a=b", "not a requirement"),
        ("tiny-1.0 --with torch==2.10", "write --torch"),
        ("tiny-1.0 --ops a", "--ignore"),
        ("tiny-1.0 --stack cu1", "there is no stack"),
        ("tiny-1.0 --build-dir a:b", "change --build-dir"),
        ("tiny-1.0 --out cut.tar.gz", "choose another folder with --out"),
    ],
)
def test_bad_input_names_its_fix_and_writes_no_wheel(project, monkeypatch, capsys, words, message):
    monkeypatch.chdir(here := project.parent)
    whole = shutil.make_archive(here / "whole", "gztar", here, project.name)
    (here / "cut.tar.gz").write_bytes((here / whole).read_bytes()[:100])
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    monkeypatch.setenv("UV_DEFAULT_INDEX", project.as_uri())
    assert main(["build", "--build-dir", "work", *words.split()]) == 2
    output = capsys.readouterr()
    assert (output.out, message in output.err) == ("", True), output.err
    assert not (here / "dist").exists()
