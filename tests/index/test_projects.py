"""Other projects' wheels, sliced or as their own builds left them, and several in one index."""

import shlex
import sys

import pytest

from archwheel.cli import main
from tests.index.environments import serving
from tests.index.pages import anchors, check_index, snapshot
from tests.index.test_install import both_installers
from tests.index.wheels import project_wheel, torch_wheel

THIS_PYTHON = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}"


def roots(root):
    """Each project's page, and the versions on it."""
    return {
        str(page.parent.relative_to(root)): [link["href"].split("-")[-4] for link in links]
        for page in root.rglob("index.html")
        if page.parent != root and ".whl" in (links := anchors(page))[0]["href"]
    }


@pytest.fixture
def dry_run(root, capsys):
    def run(*words):
        capsys.readouterr()
        code = main(["install", "--index", str(root), "--dry-run", *words])
        return code, *capsys.readouterr()

    return run


def test_no_root_mixes_gpus_or_torches(foreign, root, command):
    wheels = [
        *foreign.slices("8.6;9.0", requires=["torch==2.10.0"]),
        *foreign.slices("8.6", version="1.1", requires=["torch==2.11.*"]),
        *foreign.slices("8.6", "other_name"),
        foreign.wheel(version="1.2", requires=["torch==2.11.*"]),
        project_wheel(foreign.folder, "acme", "1.2", {}),
    ]
    assert command("add", *wheels)[0] == 0
    assert check_index(root)[1] == {wheel.name for wheel in wheels}
    assert roots(root) == {
        "cu130/torch210/sm86/acme": ["1.0%2Bsm86"],
        "cu130/torch210/sm90/acme": ["1.0%2Bsm90"],
        "cu130/torch211/sm86/acme": ["1.1%2Bsm86"],
        "cu130/sm86/other-name": ["1.0%2Bsm86"],
        "cu130/torch211/sm86.sm90.sm120/acme": ["1.2"],
        "tools/acme": ["1.2"],
    }


def test_a_wheel_is_offered_where_the_verifier_found_code(foreign, command, dry_run):
    command("add", *foreign.slices("8.6;12.0"), foreign.wheel("plain"))
    assert "acme==1.0+sm86 " in dry_run("acme", "--arch", "8.9")[1]
    assert "acme==1.0+sm120 " in dry_run("ACME", "--arch", "12.0")[1]
    assert "/files/plain-1.0-" in dry_run("plain", "--arch", "8.9;9.0")[1]
    for name, arch in [("acme", "12.1"), ("acme", "9.0"), ("plain", "12.1"), ("plain", "8.0")]:
        code, out, error = dry_run(name, "--arch", arch)
        assert (code, out) == (1, "")
        assert "none has code for every GPU" in error
        assert f" build . --arch {arch} " in error


def test_a_gap_is_published_only_when_asked_and_is_then_said(foreign, root, command, dry_run):
    wheel = foreign.wheel(parts=("main", "hopper"))
    code, output = command("add", wheel)
    assert (code, root.exists()) == (1, False)
    assert "hopper.so" in output and "--fail-on broken" in output
    code, output = command("add", wheel, "--fail-on", "broken")
    assert code == 0
    assert "gap on 8.6" in output
    assert "its verdict on SM 8.6 is gap" in dry_run("acme", "--arch", "8.6")[2]
    assert "verdict" not in dry_run("acme", "--arch", "9.0")[2]
    both = foreign.wheel("other", parts=("main", "hopper")), foreign.wheel("whole")
    assert command("add", *both, "--ignore", "*hopper.so")[0] == 0


def test_a_slice_with_a_gap_is_not_stretched_to_a_neighbour(foreign, command, dry_run):
    parts = ("main", "hopper")
    wheels = *foreign.slices("8.6", parts=parts), foreign.wheel("uncut", parts=parts)
    assert command("add", *wheels, "--fail-on", "broken")[0] == 0
    assert [dry_run(name, "--arch", "8.9")[0] for name in ("acme", "uncut")] == [1, 0]


def test_a_dependency_that_does_not_fit_is_said_to_come_from_elsewhere(foreign, command, dry_run):
    command("add", *foreign.slices("8.6", requires=["base"]), *foreign.slices("9.0", "base"))
    code, out, error = dry_run("acme", "--arch", "8.6")
    assert (code, "base" in out) == (0, False)
    assert "no wheel of base here fits" in error


def test_a_wide_range_of_torches_does_not_bring_its_oldest(foreign, command, dry_run):
    command("add", foreign.wheel(requires=["torch>=2.4,<3"]))
    assert " torch==2.11.0" in dry_run("acme", "--arch", "8.6", "--replace-torch")[1]


def test_a_classic_wheel_that_names_no_torch_is_kept_apart(foreign, root, command, dry_run):
    code, output = command("add", foreign.wheel(parts=("classic",)))
    assert (code, "--torch VERSION" in output) == (0, True)
    assert list(roots(root)) == ["cu130/torch-unknown/sm86.sm90.sm120/acme"]
    assert "doctor acme` shows whether it loads" in dry_run("acme", "--arch", "8.6")[2]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"parts": ()}, "has no CUDA code"),
        ({"version": "1.0+sm80"}, "is named sm80 but was built for"),
        ({"version": "1.0+cu128.sm86"}, "but was built for cu130"),
        ({"platform": "win_amd64"}, "names no Linux CPU"),
    ],
)
def test_a_wheel_that_is_not_what_it_seems_is_refused(fields, reason, foreign, root, command):
    code, output = command("add", foreign.wheel(**fields), "--fail-on", "broken")
    assert (code, root.exists()) == (1, False)
    assert reason in output


def test_the_torch_of_a_wheel_that_does_not_say_can_be_given(foreign, root, command, dry_run):
    assert command("add", foreign.wheel(requires=["torch"]), "--torch", "2.10.0")[0] == 0
    assert list(roots(root)) == ["cu130/torch210/sm86.sm90.sm120/acme"]
    assert "needs torch 2.10, not 2.11" in dry_run("acme", "--arch", "8.6")[2]
    code, output = command("add", foreign.wheel("b", requires=["torch>=2.11"]), "--torch", "2.10")
    assert (code, "needs torch 2.11 or later, not 2.10" in output) == (2, True)


def test_each_python_gets_its_own_wheel(foreign, command, dry_run):
    assert command("add", foreign.wheel(tags="cp399-cp399"))[0] == 0
    assert "is for cp399-cp399, not Python 3." in dry_run("acme", "--arch", "8.6")[2]
    assert command("add", foreign.wheel(tags=THIS_PYTHON))[0] == 0
    assert f"acme-1.0-{THIS_PYTHON}-" in dry_run("acme", "--arch", "8.6")[1]
    code, output = command("add", foreign.wheel(tags="cp38-abi3"))
    assert (code, "Published files never change" in output) == (2, True)


def test_a_browsers_second_download_gets_its_own_name_back(foreign, root, command):
    wheel = foreign.wheel()
    assert command("add", wheel.rename(wheel.with_name(f"{wheel.stem} (1).whl")))[0] == 0
    assert check_index(root)[1] == {wheel.name}


def test_a_version_that_two_projects_have_is_yanked_by_name(foreign, root, command, dry_run):
    command("add", foreign.wheel(), foreign.wheel("other_name"))
    before = snapshot(root)
    code, output = command("yank", "1.0")
    assert (code, snapshot(root)) == (2, before)
    assert "name acme==1.0 or other-name==1.0" in output
    assert command("yank", "Other_Name==1.0")[0] == 0
    assert [dry_run(name, "--arch", "8.6")[0] for name in ("acme", "other-name")] == [0, 1]


@both_installers
def test_install_follows_torch_and_never_moves_it(
    installer, foreign, root, command, make_environment
):
    for version, torch in [("1.0", "2.11.0"), ("2.0", "2.99.0")]:
        command(
            "add", *foreign.slices("8.6", version=version, requires=[f"torch=={torch}", "helper"])
        )
    environment = make_environment(torch=("2.11.0", "13.0"))
    environment.variables["UV_UPGRADE"] = environment.variables["PIP_UPGRADE"] = "1"
    options = ["--index", root, "--arch", "8.6", "--installer", installer]
    result = environment.archwheel("install", "acme", *options)
    assert result.stdout.endswith("installed acme 1.0+sm86\n"), result.stderr
    assert list(map(environment.version, ("torch", "helper"))) == ["2.11.0", "3.0"]

    refusal = environment.archwheel("install", "acme>=2", *options)
    assert (refusal.returncode, environment.version("torch")) == (1, "2.11.0")
    (fix,) = [line for line in refusal.stderr.splitlines() if "--replace-torch" in line]
    assert environment.shell(fix).returncode == 0
    assert list(map(environment.version, ("acme", "torch"))) == ["2.0+sm86", "2.99.0"]


@both_installers
def test_slices_that_kept_their_version_stay_apart_and_switch(
    installer, foreign, root, command, make_environment
):
    """The main index has a stranger's acme of the very same version."""
    slices = {arch: foreign.slices(arch, keep_version=True)[0] for arch in ("8.6", "9.0")}
    assert command("add", *slices.values())[0] == 0
    environment = make_environment(torch=False)
    with serving(root) as server:
        for arch in slices:
            options = ["--index", server.url, "--arch", arch, "--installer", installer]
            result = environment.archwheel("install", "acme", *options)
            assert result.returncode == 0, result.stderr
            manifest = (environment.site / "acme-1.0.dist-info/archwheel.json").read_text()
            assert [sm for sm in slices if f'"{sm}"' in manifest] == [arch]
    assert not (environment.site / "acme/stranger.py").exists()


def test_several_projects_and_what_they_need_agree_on_one_torch(
    foreign, root, command, make_environment
):
    command(
        "add",
        *foreign.slices("8.6", "top", "1.0", requires=["torch==2.11.0", "acme"]),
        *foreign.slices("8.6", "top", "2.0", requires=["torch==2.99.0", "acme"]),
        *foreign.slices("8.6", "side", requires=["torch==2.11.0", "helper; extra == 'more'"]),
        *foreign.slices("8.6", "late", requires=["torch==2.99.0"]),
        *foreign.slices("8.6"),
    )
    environment = make_environment(torch=False)
    options = ["--index", root, "--arch", "8.6"]
    refusal = environment.archwheel("install", "side", "late", *options)
    assert (refusal.returncode, "no one torch suits" in refusal.stderr) == (1, True)
    assert environment.archwheel("install", "top", "side[more]", *options).returncode == 0
    installed = map(environment.version, ("top", "side", "acme", "torch", "helper"))
    assert list(installed) == ["1.0+sm86", "1.0+sm86", "1.0+sm86", "2.11.0", "3.0"]


def test_a_slice_of_torch_replaces_only_that_torch(foreign, root, command, make_environment):
    described = {"torch/version.py": b"cuda = '13.0'"}
    for version in ("2.11.0", "2.99.0"):
        command("add", *foreign.slices("8.6", "torch", version, files=described))
    command("add", *foreign.slices("8.6", requires=["torch"]))
    environment = make_environment(torch=("2.11.0", "13.0"))
    options = ["--index", root, "--arch", "8.6"]
    assert environment.archwheel("install", "acme", *options).returncode == 0
    assert environment.version("torch") == "2.11.0"
    assert environment.archwheel("install", "torch", *options).returncode == 0
    assert environment.version("torch") == "2.11.0+sm86"
    environment.put(torch_wheel(foreign.folder, "2.12.0", "13.0"))
    assert "--replace-torch" in environment.archwheel("install", "torch", *options).stderr


def test_each_project_remembers_its_own_index(foreign, root, command, index, make_environment):
    command("add", *foreign.slices("8.6"))
    environment = make_environment(torch=False)
    for words in (["acme", "--index", root], ["--index", index.url]):
        assert environment.archwheel("install", *words, "--arch", "8.6").returncode == 0
    again = environment.archwheel("install", "acme", "--arch", "8.6", "--dry-run")
    assert shlex.split(again.stdout)[-1].startswith(root.as_uri())
