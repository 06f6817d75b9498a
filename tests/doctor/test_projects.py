"""`archwheel doctor NAME`, on other projects' installed wheels. Printed fixes are run."""

import shutil

import pytest

from archwheel.index.add import add_files
from tests.doctor.test_command import codes
from tests.index.environments import Environment, serving
from tests.index.wheels import project_wheel, torch_wheel


@pytest.fixture
def environment(tmp_path, tools):
    return Environment(tmp_path / "env", torch=False).put(tools)


def verdicts(report):
    return {
        each["name"]: each["verdicts"] for each in report["distributions"] if each["device_code"]
    }


def test_another_gpus_slice_is_mended_from_the_index(environment, foreign, tmp_path, fake_gpus):
    add_files(tmp_path / "index", foreign.slices("8.6;9.0", "acme_kernels"))
    environment.archwheel("install", "acme-kernels", "--index", tmp_path / "index", "--arch", "8.6")
    (environment.folder / "acme_kernels").mkdir()  # As in its source checkout.
    fake_gpus("9.0")
    report = environment.doctor("acme_kernels")
    assert report["verdicts"] == {"9.0": "broken"}
    (fix,) = {problem["fix"] for problem in report["problems"]}
    assert environment.shell(fix).returncode == 0
    assert environment.doctor("acme_kernels")["ok"] is True


def test_a_dependency_is_judged_too_but_its_gap_is_no_problem(environment, foreign):
    app = project_wheel(foreign.folder, "app", "1.0", {"app/__init__.py": b""}, requires=["acme"])
    environment.put(app, foreign.wheel(parts=("main", "hopper")), foreign.wheel("unrelated"))
    report = environment.doctor("app", "--arch", "8.6;9.0")
    assert (report["ok"], verdicts(report)) == (True, {"acme": {"8.6": "gap", "9.0": "runs"}})
    assert environment.doctor("acme", "--arch", "8.6")["ok"] is False
    (problem, *_) = environment.doctor("app", "--arch", "8.0")["problems"]
    assert problem["message"].startswith("acme 1.0: ")
    assert " build . --arch 8.0)" in problem["fix"]


def test_a_gap_that_its_own_gpus_slice_has_gets_no_fix_that_would_repeat(environment, foreign):
    environment.put(*foreign.slices("8.6", parts=("main", "hopper")))
    environment.variables["ARCHWHEEL_INDEX"] = "index"
    (problem,) = environment.doctor("acme", "--arch", "8.6")["problems"]
    assert "hopper.so" in problem["message"]
    assert problem["fix"].startswith("none: ")


@pytest.mark.parametrize(
    ("torch", "code", "cause", "fix"),
    [
        (("2.12.0", "13.0"), "wheel-not-loaded", "needs torch 2.11, not 2.12.0", "'torch==2.11.*'"),
        (("2.11.0+cpu", None), "torch-no-cuda", "built without CUDA", "torch===2.11.0"),
        (None, "dependency-missing", "needs torch==2.11.*", "'torch==2.11.*'"),
    ],
)
def test_a_torch_that_does_not_fit(torch, code, cause, fix, environment, foreign):
    environment.put(*foreign.slices("8.6", requires=["torch==2.11.*"]))
    if torch:
        environment.put(torch_wheel(foreign.folder, *torch))
    report = environment.doctor("acme", "--arch", "8.6")
    assert code in codes(report)
    assert all(cause in each["message"] for each in report["problems"])
    assert all(each["fix"].endswith(fix) for each in report["problems"])


def test_a_driver_can_be_named(environment, foreign, fake_gpus):
    environment.put(foreign.wheel())
    fake_gpus("8.6", driver="535.104.05", cuda=(13, 0))  # with a forward-compatibility package
    assert environment.doctor("acme")["ok"] is True
    (problem,) = environment.doctor("acme", "--driver", "535")["problems"]
    assert (problem["code"], problem["fix"][-19:]) == ("driver-too-old", "driver 580 or later")


def test_with_no_gpu_there_is_no_verdict_and_an_unknown_name_is_bad_input(
    environment, foreign, fake_gpus
):
    fake_gpus(driver=None)
    environment.put(*foreign.slices("8.6"))
    report = environment.doctor("acme")
    assert (report["ok"], report["verdicts"]) == (None, {})
    result = environment.archwheel("doctor", "acne")
    assert (result.returncode, "did you mean acme?" in result.stderr) == (2, True)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_registrys_wheel_for_another_torch_is_swapped_and_torch_stays(
    installer, environment, foreign
):
    registry = foreign.folder / "registry"
    (registry / "acme").mkdir(parents=True)
    for version, torch, part in [("1.0", "2.11.0", "main"), ("2.0", "2.12.0", "classic")]:
        wheel = foreign.wheel(version=version, parts=(part,), requires=[f"torch=={torch}"])
        shutil.copy(wheel, registry / "acme")
        library = {"torch/lib/libc10.so": (foreign.libraries / "libc10.so").read_bytes()}
        torch_wheel(registry / "torch", torch, "13.0", extra=library)
    with serving(registry) as server:
        environment.main_index = server.url
        environment.shell("uv pip install --no-deps acme torch==2.11.0")
        (info,) = environment.site.glob("archwheel-*")
        (info / "INSTALLER").write_text(installer)
        (fix,) = {each["fix"] for each in environment.doctor("acme", "--arch", "8.6")["problems"]}
        assert environment.shell(fix).returncode == 0
    assert (environment.version("acme"), environment.version("torch")) == ("1.0", "2.11.0")
