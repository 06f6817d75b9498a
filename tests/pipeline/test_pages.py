import pytest

from archwheel.errors import InputError, ToolchainError
from archwheel.index.add import add_files
from pipeline import pages
from tests.index.wheels import our_wheel
from tests.pipeline.runner import git, make_repository, published


@pytest.fixture
def remote(tmp_path, require_tool):
    require_tool("git")
    return make_repository(tmp_path / "remote")


def publish(remote, name, wheel, meanwhile=lambda: None):
    """From a clone that knows only the newest commit of main, as a job's does."""
    git(remote.parent, "clone", "--depth=1", remote.as_uri(), name)
    pages.push(remote.parent / name, [wheel], lambda site: (meanwhile(), add_files(site, [wheel])))
    return git(remote, "rev-parse", "gh-pages")


def test_each_release_adds_one_commit_to_the_published_index(remote, tmp_path):
    wheels = [our_wheel(tmp_path, version) for version in ("1.0", "1.1")]
    commits = [publish(remote, f"job{n}", wheel) for n, wheel in enumerate([*wheels, wheels[1]])]
    assert commits[0] != commits[1] == commits[2]
    expected = {f"files/{wheel.name}" for wheel in wheels} | {".nojekyll", "index.html"}
    assert expected <= published(remote)

    broken = tmp_path / wheels[0].name.replace("1.0", "1.2")
    broken.write_bytes(b"not a wheel")
    with pytest.raises(InputError):
        publish(remote, "broken", broken)
    assert git(remote, "rev-parse", "gh-pages") == commits[2]
    assert len(git(tmp_path / "broken", "worktree", "list").splitlines()) == 1


def test_a_job_that_is_overtaken_keeps_the_other_release(remote, tmp_path):
    slow, fast = (our_wheel(tmp_path, version) for version in ("1.0", "1.1"))
    publish(remote, "slow", slow, lambda: (tmp_path / "b").exists() or publish(remote, "b", fast))
    assert {f"files/{slow.name}", f"files/{fast.name}"} <= published(remote)


def test_a_refused_push_names_the_fix(remote, tmp_path):
    git(remote, "config", "receive.hideRefs", "refs/heads/gh-pages")
    with pytest.raises(ToolchainError, match="contents: write"):
        publish(remote, "job", our_wheel(tmp_path, "1.0"))


def test_a_wheel_that_github_would_refuse_is_refused_first(tmp_path):
    with (tmp_path / "large-1.0-py3-none-any.whl").open("wb") as file:
        file.truncate(101 << 20)
    with pytest.raises(InputError, match=r"106 MB.*archwheel index add"):
        pages.files_in(tmp_path)
