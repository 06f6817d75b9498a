"""A client's wheels, really built, under the real torch. Only the GPU's identity is faked."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from archwheel.index.add import add_files
from archwheel.verify import require_verified
from tests.build.toy_tree import AMBIENT, ROOT, archwheel
from tests.index.environments import Environment
from tests.index.wheels import RELEASE, our_wheel

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in (*AMBIENT, "ARCHWHEEL_INDEX", "ARCHWHEEL_STRICT"):
            patch.delenv(name, raising=False)
        yield shutil.copytree(HERE / "sample", tmp_path_factory.mktemp("client") / "my project")


@pytest.fixture(scope="module")
def wheels(project):
    both = archwheel("build", project, "--arch", "8.6;9.0")
    alone = archwheel("build", project, "--arch", "8.6")
    assert (both.returncode, alone.returncode) == (0, 0), both.stderr + alone.stderr
    assert "late.cu" not in alone.stderr
    cut = archwheel("slice", both.stdout.strip(), "--arch", "8.6", "--out", project / "cut")
    assert cut.returncode == 0, cut.stderr
    results = {"both": both, "alone": alone, "cut": cut}
    return {name: Path(result.stdout.strip()) for name, result in results.items()}


@pytest.fixture
def edit(project, wheels):
    originals = {}

    def replace(name, old, new):
        text = originals.setdefault(name, (project / name).read_text())
        assert old in text
        (project / name).write_text(text.replace(old, new))

    yield replace
    for name, text in originals.items():
        (project / name).write_text(text)


def calls(wheel, site, sms, damage=False):
    zipfile.ZipFile(wheel).extractall(site)
    if damage:
        (site / "sample/_native/libsample.so").write_bytes(b"no library" * 10)
    command = [sys.executable, "-P", HERE / "calls.py", sms]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(site)}))


def test_one_wheel_for_two_gpus_gives_each_its_variant_or_its_reason(wheels, tmp_path, fake_gpus):
    fake_gpus("8.6", "9.0")
    found = calls(wheels["both"], tmp_path, "8.6 9.0 12.0")
    assert (found["imports"], found["cuda started"]) == (["sample"], False)
    assert [found[f"{op} 9.0"] for op in ("pick", "late", "spare")] == ["1090", "1001", "7"]
    assert found["pick 8.6"] == "1080"
    assert found["pick 9.0 support"] == "pick on SM 9.0: cuda (variant sm90a, sm_90a)"
    assert re.match(r"(?s)BackendError: sample::late .*SM 8\.6.*Fix: .*9\.0 and", found["late 8.6"])
    assert re.match(r"(?s)BackendError: sample::pick .*SM 12\.0.*-C arch=12\.0", found["pick 12.0"])
    assert re.match(r"(?s)-1 sample::spare .*falls back.*SM 8\.6", found["spare 8.6"])
    assert found["late cpu"].startswith("BackendError: sample::late on cpu")
    assert found["spare cpu"] == "-1"


def test_where_every_gpu_is_served_no_guard_stands_before_the_kernel(wheels, tmp_path, fake_gpus):
    fake_gpus("9.0")
    assert calls(wheels["both"], tmp_path, "8.6")["late 8.6"] == "1001"


@pytest.mark.parametrize("kind", ["alone", "cut"])
def test_a_wheel_without_an_op_explains_it_on_both_gpus(wheels, tmp_path, kind, monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_INDEX", "https://wheels.example/")
    # Both pose as one device, which is warned once.
    found = calls(wheels[kind], tmp_path, "9.0 8.6")
    assert found["pick 8.6"] == "1080"
    assert "no kernel exists for this GPU (SM 8.6)" in found["late 8.6"]
    assert "not built for this GPU (SM 9.0)" in found["late 9.0"]
    assert found["late 9.0"].endswith("archwheel install sample --index https://wheels.example/")
    assert found["spare 9.0"].startswith("-1 ")
    (library,) = require_verified(wheels[kind]).libraries
    assert list(map(str, library.image_bytes)) == ["sm_86"]


def test_a_library_that_does_not_load_is_a_reason_and_no_failed_import(wheels, tmp_path):
    found = calls(wheels["both"], tmp_path, "9.0", damage=True)
    for op in ("pick", "late"):
        assert re.match(r"(?s)BackendError.*did not load: .*ELF header\. Fix", found[f"{op} 9.0"])


def test_the_report_says_whose_shared_memory_is_unchecked(wheels):
    notes = [note for note in require_verified(wheels["both"]).notes if "shared memory" in note]
    assert re.findall(r"\w+_kernel", " ".join(notes)) == ["hopper_kernel", "late_kernel"]


def test_the_loader_is_archwheels_own_source_and_the_wheel_needs_only_torch(wheels):
    with zipfile.ZipFile(wheels["both"]) as wheel:
        metadata = next(wheel.read(name) for name in wheel.namelist() if "METADATA" in name)
        assert re.findall(rb"Requires-Dist: (.*)", metadata) == [b"torch>=2.11"]
        for name in ("runtime/decision.py", "runtime/fit.py", "runtime/loader.py"):
            copy = wheel.read(f"sample/_archwheel/{name}").decode()
            ours = (ROOT / "python/archwheel" / name).read_text()
            assert copy.replace("from ..", "from archwheel.") == ours


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "hint"),
    [
        ("csrc/pick_sm80.cu", "64 * 1024", "128 * 1024", 1, "8.6 allows 101,376"),
        ("csrc/pick_sm80.cu", "sample::pick_sm80", "other", 3, "defines sample::pick_sm80()"),
        ("pyproject.toml", 'abi = "', 'namespace = "x"\nabi = "', 1, 'set namespace = "sample"'),
        ("pyproject.toml", "ops.pick.", "ops.pack.", 1, "add [tool.archwheel.ops.pick_sm80]"),
    ],
    ids=["shared memory", "undefined", "namespace", "unlisted op"],
)
def test_a_faulty_project_leaves_no_wheel(project, edit, tmp_path, name, old, new, status, hint):
    edit(name, old, new)
    result = archwheel("build", project, "--arch", "8.6", "--out", tmp_path)
    assert (result.returncode, hint in result.stderr) == (status, True), result.stderr
    assert not list(tmp_path.iterdir())


def test_a_fallback_cannot_be_allowed_where_there_is_none(project):
    result = archwheel("build", project, "--arch", "7.5", "--allow-fallback")
    assert (result.returncode, "no fallback to allow" in result.stderr) == (2, True)


def test_the_index_install_and_doctor_take_it(wheels, tmp_path, fake_gpus):
    add_files(tmp_path / "index", [wheels["cut"], wheels["both"]])
    environment = Environment(tmp_path).put(our_wheel(tmp_path, RELEASE, runnable=True))
    fake_gpus("8.9")
    assert environment.archwheel("install", "sample", "--index", "index").returncode == 0
    assert environment.version("sample").endswith("+cu130.sm86")
    report = environment.doctor("sample")
    backends = {op["name"]: op["backend"] for op in report["ops"]}
    assert (report["problems"], backends) == (
        [],
        {"pick": "cuda", "late": None, "spare": "fallback"},
    )

    fake_gpus("9.0")
    (fix,) = {problem["fix"] for problem in environment.doctor("sample")["problems"]}
    assert environment.shell(fix).returncode == 0
    assert environment.version("sample").endswith("+cu130.sm86.sm90")
    assert environment.doctor("sample")["ok"] is True
