"""Killed at any point, or run twice at once, a writer leaves a valid index with nothing lost."""

import fcntl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.index.dying_writer import NOW
from tests.index.pages import check_index, snapshot
from tests.index.wheels import our_sdist, our_wheel, publish_unverified


def start_adding(root, *files):
    command = [sys.executable, "-m", "archwheel", "index", "add", root, *files]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("earlier", [[], ["1.0+cu130.sm86"]], ids=["first", "later"])
def test_killed_at_every_step(earlier, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("time.time", lambda: NOW)
    base, out = tmp_path / "base", tmp_path / "out"
    base.mkdir()
    old = [our_wheel(tmp_path, version) for version in earlier]
    if old:
        publish_unverified(base, old)
    new = [our_wheel(tmp_path, f"1.1+cu130.{name}") for name in ("sm86", "fat")]
    unrelated = our_wheel(tmp_path, "1.2")
    writer = Path(__file__).with_name("dying_writer.py")
    subprocess.run([sys.executable, writer, base, out, *new], check=True)

    before, after = {path.name for path in old}, {path.name for path in old + new}
    publish_unverified(out / "unharmed", [unrelated])
    complete = snapshot(out / "unharmed")
    pages_seen, states = set(), set()
    for root in out.glob("[0-9]*"):
        linked, listed = check_index(root)
        assert before <= linked
        assert listed in (before, after), "the catalog shows half a release"
        pages_seen.add(len(linked))
        if (state := frozenset(snapshot(root).items())) in states:
            continue
        states.add(state)

        publish_unverified(root, [unrelated])
        assert linked <= check_index(root)[1], "a file that a page had shown is gone"
        publish_unverified(root, new)
        assert snapshot(root) == complete
    assert len(states) > 20
    assert pages_seen == set(range(len(before), len(after) + 1))


def test_a_killed_command_leaves_no_lock_behind(tmp_path):
    root = tmp_path / "index"
    files = [our_wheel(tmp_path, f"1.{minor}") for minor in range(20)]
    victim = start_adding(root, *files)
    while victim.poll() is None and not (root / "files" / files[0].name).exists():
        time.sleep(0.001)
    victim.kill()
    victim.wait()
    check_index(root)
    assert start_adding(root, *files).wait(timeout=120) == 0
    assert check_index(root)[1] == {path.name for path in files}


def run_at_once(root, *batches):
    """Holds the lock until every command is waiting for it, so that they really do collide."""
    root.mkdir()
    with (root / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        writers = [start_adding(root, *files) for files in batches]
        while not all(map(has_lock_open, writers)):
            time.sleep(0.02)
    return [writer.wait(timeout=120) for writer in writers]


def has_lock_open(writer):
    assert writer.poll() is None, "it finished without waiting for the lock"
    try:
        return any(fd.readlink().name == ".lock" for fd in Path(f"/proc/{writer.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


def test_writers_at_once_lose_nothing(tmp_path):
    batches = [[our_wheel(tmp_path, f"1.{n}"), our_sdist(tmp_path, f"1.{n}")] for n in range(3)]
    assert run_at_once(tmp_path / "index", *batches) == [0, 0, 0]
    assert check_index(tmp_path / "index")[1] == {path.name for each in batches for path in each}


def test_of_two_rivals_for_one_name_exactly_one_wins(tmp_path):
    rivals = [
        our_wheel(tmp_path / name, "1.0", extra={f"archwheel/{name}.py": b""}) for name in "ab"
    ]
    codes = run_at_once(tmp_path / "index", *([rival] for rival in rivals))
    assert sorted(codes) == [0, 2]
    winner = rivals[codes.index(0)]
    check_index(tmp_path / "index")
    assert (tmp_path / "index/files" / winner.name).read_bytes() == winner.read_bytes()
