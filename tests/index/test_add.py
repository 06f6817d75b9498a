"""What `index add` publishes, and what it refuses."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from archwheel.cli import main
from archwheel.errors import InputError
from archwheel.formats.manifest import LIBRARY_PATH, MANIFEST_PATH
from archwheel.index.catalog import catalog_from_json
from tests.index.pages import anchors, check_index, snapshot
from tests.index.wheels import (
    CPU,
    RELEASE,
    our_sdist,
    our_wheel,
    project_wheel,
    publish_unverified,
    read_wheel,
    write_wheel,
)


def relabelled(wheel, folder, label):
    old = wheel.name.split("-")[1]
    new = old.partition("+")[0] + label
    files = {
        name.replace(old, new): data.replace(old.encode(), new.encode())
        if name.endswith(("METADATA", MANIFEST_PATH))
        else data
        for name, data in read_wheel(wheel).items()
    }
    return write_wheel(folder / wheel.name.replace(old, new), files)


def test_publishes_a_really_built_wheel(built_wheel, root, command, capsys):
    assert command("add", built_wheel) == (
        0,
        f"published in cu130/sm86.sm121/: {built_wheel.name}\n",
    )
    assert check_index(root)[1] == {built_wheel.name}
    assert (root / "files" / built_wheel.name).read_bytes() == built_wheel.read_bytes()
    (entry,) = catalog_from_json((root / "catalog.json").read_bytes(), "")
    assert entry.min_driver == 580

    assert main(["install", "--index", str(root), "--arch", "8.9;12.1", "--dry-run"]) == 0
    assert f" archwheel=={entry.version} " in capsys.readouterr().out


def test_refuses_a_wheel_whose_binary_lacks_a_claimed_gpu(built_wheel, root, command, tmp_path):
    files = read_wheel(built_wheel)
    files[MANIFEST_PATH] = files[MANIFEST_PATH].replace(b'"sm_86"', b'"sm_80"')
    code, output = command("add", write_wheel(tmp_path / built_wheel.name, files))
    assert (code, root.exists()) == (1, False)
    assert "fails verification" in output


def test_one_bad_wheel_stops_the_whole_release(built_wheel, root, command, tmp_path):
    files = read_wheel(built_wheel)
    del files[LIBRARY_PATH]
    hollow = write_wheel(tmp_path / built_wheel.name, files)
    code, _ = command("add", our_wheel(tmp_path, RELEASE), our_sdist(tmp_path, RELEASE), hollow)
    assert (code, root.exists()) == (1, False)


@pytest.mark.parametrize(
    ("version", "code", "reason"),
    [
        ("1.0+cu130.sm86.x1a2b3c", 2, "no standard root takes it"),
        ("1.1.dev20270101+cu130.sm86", 2, "is not a release"),
        ("1.1rc1", 2, "is not a release"),
    ],
)
def test_refuses_custom_builds_and_nightlies(version, code, reason, root, command, tmp_path):
    result = command("add", our_wheel(tmp_path, version))
    assert (result[0], root.exists()) == (code, False)
    assert reason in result[1]


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        ("+cu130.sm90", "is named cu130.sm90 but was built for cu130 and SM 8.6"),
        ("+cu128.sm86", "is named cu128.sm86 but was built for cu130"),
        ("", "has kernels but its version names no GPU"),
    ],
)
def test_refuses_a_wheel_that_would_land_in_the_wrong_root(label, reason, root, command, tmp_path):
    code, output = command(
        "add", relabelled(our_wheel(tmp_path, "1.0+cu130.sm86"), tmp_path, label)
    )
    assert code != 0
    assert reason in output
    assert not root.exists()


def test_refuses_compiled_code_dressed_as_the_tools(command, tmp_path):
    code, output = command("add", our_wheel(tmp_path, "1.0", extra={LIBRARY_PATH: b"\x7fELF"}))
    assert code == 1
    assert "is not a pure wheel, yet its platform tag names no Linux CPU" in output


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def with_a_changed_file(path):
    with zipfile.ZipFile(path, "a") as wheel:
        wheel.writestr("archwheel/unlisted.py", "")
    return path


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda d: d / "archwheel-1.0-py3-none-any.whl", "does not exist"),
        (lambda d: d, "is a folder"),
        (lambda d: our_wheel(d, "1.0").rename(d / "$(id)-1.0-py3-none-any.whl"), "not the name"),
        (lambda d: our_wheel(d, "1.0", extra={"../../outside.py": b""}), "no plain path"),
        (lambda d: project_wheel(d, "sm86", "1.0", {}), "has folders named like sm86"),
        (lambda d: our_wheel(d, "1.0", requires=["--index-url x"]), "is damaged"),
        (lambda d: cut_short(our_wheel(d, "1.0")), "is damaged"),
        (lambda d: cut_short(our_sdist(d, "1.0")), "is damaged"),
        (lambda d: with_a_changed_file(our_wheel(d, "1.0")), "is damaged"),
        (lambda d: our_wheel(d, "1.0", python="soon"), "is damaged"),
        (lambda d: our_sdist(d, "1.0").rename(d / "archwheel-2.0.tar.gz"), "was renamed"),
        (lambda d: our_wheel(d, "1.0").rename(d / "archwheel-2.0-py3-none-any.whl"), "was renamed"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(make, reason, root, command, tmp_path):
    path = make(tmp_path)
    code, output = command("add", path)
    assert (code, root.exists()) == (2, False)
    assert reason in output
    assert path.name in output


def test_each_file_is_in_one_root_with_hashes_and_metadata(index, release_files):
    roots = {
        str(page.parent.parent.relative_to(index.folder)): anchors(page)
        for page in index.folder.glob("**/archwheel/index.html")
    }
    assert {root: len(links) for root, links in roots.items()} == {
        "tools": 2,
        "cu128/sm86": 1,
        "cu130": 1,
        **{f"cu130/sm{number}": 1 for number in (80, 86, 90, 121)},
    }
    (fat,) = roots["cu130"]
    assert fat["href"].startswith(f"../../files/archwheel-{RELEASE}%2Bcu130.fat-")
    assert fat["data-requires-python"] == ">=3.11"
    assert fat["data-dist-info-metadata"] == fat["data-core-metadata"]
    assert check_index(index.folder)[1] == {path.name for path in release_files}
    tools = release_files[0]
    inside = read_wheel(tools)[f"archwheel-{RELEASE}.dist-info/METADATA"]
    assert (index.folder / f"files/{tools.name}.metadata").read_bytes() == inside


def test_adding_the_same_bytes_again_changes_nothing(root, command, tmp_path):
    wheel = our_wheel(tmp_path, "1.0")
    command("add", wheel)
    command("yank", "1.0")
    before = snapshot(root)
    assert command("add", wheel, wheel) == (
        0,
        f"already published in tools/: {wheel.name} (yanked)\n" * 2,
    )
    assert snapshot(root) == before


def test_a_published_version_never_gets_other_bytes(root, tmp_path):
    version = "1.0+cu130.sm86"
    first = our_wheel(tmp_path / "first", version)
    publish_unverified(root, [first])
    before = snapshot(root)
    rivals = [
        our_wheel(tmp_path, version, extra={"archwheel/new.py": b""}),
        our_wheel(tmp_path, version, f"manylinux_2_34_{CPU}"),
        our_wheel(tmp_path, "1.0.0+cu130.sm86"),
        Path(shutil.copy(first, tmp_path / first.name.replace("-py3", "-1-py3"))),
    ]
    for rival in rivals:
        with pytest.raises(InputError, match="Published files never change"):
            publish_unverified(root, [our_wheel(tmp_path, "1.0+cu130.sm90"), rival])
        assert snapshot(root) == before


def test_later_releases_and_other_cpus_join_the_earlier_files(root, tmp_path):
    wheels = [
        our_wheel(tmp_path, "1.0+cu130.sm86", "manylinux_2_28_x86_64"),
        our_wheel(tmp_path, "1.0+cu130.sm86", "manylinux_2_28_aarch64"),
        our_wheel(tmp_path, "1.1+cu130.sm86"),
    ]
    for wheel in wheels:
        publish_unverified(root, [wheel])
    assert check_index(root)[1] == {wheel.name for wheel in wheels}


def test_yanking_keeps_the_file_and_can_be_undone(root, command, tmp_path):
    publish_unverified(root, [our_wheel(tmp_path, f"1.0+cu130.sm{n}") for n in (86, 90)])
    before = snapshot(root)
    reason = 'wrong "sums" <b>& worse</b>'
    assert command("yank", "1.0+cu130.sm86", "--reason", reason)[0] == 0
    assert anchors(root / "cu130/sm86/archwheel/index.html")[0]["data-yanked"] == reason
    assert "data-yanked" not in anchors(root / "cu130/sm90/archwheel/index.html")[0]
    assert len(check_index(root)[1]) == 2
    assert command("unyank", "v1.0")[0] == 0
    assert snapshot(root) == before

    code, output = command("yank", "1.0", "2.0")
    assert (code, snapshot(root)) == (2, before)
    assert (
        "no file or version '2.0'; it has archwheel==1.0+cu130.sm86, archwheel==1.0+cu130.sm90"
        in output
    )


def test_a_folder_with_somebody_elses_pages_is_left_alone(root, command, tmp_path):
    root.mkdir()
    (root / "index.html").write_text("my site")
    code, output = command("add", our_wheel(tmp_path, "1.0"))
    assert (code, snapshot(root)) == (2, {"index.html": b"my site"})
    assert "name an empty folder" in output


@pytest.mark.parametrize(
    ("text", "reason"),
    [("{", "is damaged"), ("[]", "is damaged"), ('{"schema": 3}', "has format 3")],
)
def test_a_catalog_that_cannot_be_read_is_never_overwritten(text, reason, root, command, tmp_path):
    command("add", our_wheel(tmp_path, "1.0"))
    (root / "catalog.json").write_text(text)
    before = snapshot(root)
    code, output = command("add", our_wheel(tmp_path, "1.1"))
    assert (code, snapshot(root)) == (2, before)
    assert reason in output


def test_a_web_server_under_another_user_can_read_it(root, command, tmp_path):
    previous = os.umask(0o022)
    try:
        command("add", our_wheel(tmp_path, "1.0"))
    finally:
        os.umask(previous)
    assert all(path.stat().st_mode & 0o004 for path in root.rglob("*"))
