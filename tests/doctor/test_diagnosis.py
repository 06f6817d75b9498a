"""From given facts to problems and fixes."""

import json
import re
from dataclasses import replace
from itertools import combinations_with_replacement, product

import pytest

from archwheel.arch.gpus import Gpu, LocalGpus
from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.doctor.diagnosis import diagnose
from archwheel.doctor.facts import Facts, Torch, TritonVerdict
from archwheel.doctor.report import to_json, to_text
from archwheel.doctor.torch_builds import TORCH_BUILDS
from archwheel.runtime.choice import Setup, choose
from archwheel.runtime.support import Cause, Rejection
from archwheel.runtime.triton_probe import Assembler
from tests.index.wheels import CPU, manifest_for
from tests.ops.wheels import planned_setup

INSTALL = "archwheel install --index file:///index/"
ASSEMBLER = Assembler("/ptxas", "12.9", "TRITON_PTXAS_PATH", "3.6.0", "sm_86")
OLD_DRIVER = {"driver": "570.86.10", "cuda": (12, 8)}


def torch_build(version="2.11.0", cuda="13.0", images="sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"):
    return Torch(version, cuda, tuple(map(Image.from_name, images.split())))


def machine(sms, wheel, driver="580.65.06", cuda=(13, 0), **changes):
    gpus = tuple(Gpu(n, "NVIDIA GPU", "", Sm.from_dotted(sm)) for n, sm in enumerate(sms.split()))
    local = LocalGpus(gpus, driver, cuda, None if gpus else "no GPU")
    facts = Facts(
        local.sms,
        False,
        local,
        manifest=wheel and manifest_for(f"0.1.0+{wheel}"),
        torch=torch_build(),
        triton_installed=True,
        triton={sm: TritonVerdict(ASSEMBLER, None) for sm in local.sms},
    )
    return replace(facts, **changes)


def without_triton(facts):
    absent = Rejection("triton", Cause.NO_TRITON, "Triton is not installed", "get it")
    verdicts = {sm: TritonVerdict(None, absent) for sm in facts.sms}
    return replace(facts, triton_installed=False, triton=verdicts)


HEALTHY = {
    "sm_120 code on 12.1": machine("12.1", "cu130.sm120"),
    "sm_86 code on 8.9": machine("8.9", "cu130.sm86"),
    "PTX on a later GPU": machine("11.0", "cu130.fat", torch=torch_build(images="compute_90")),
    "a newer torch and CUDA": machine("8.6", "cu130.sm86", torch=torch_build("2.16.0", "13.2")),
    "a vendor's torch": machine("8.6", "cu130.sm86", torch=torch_build("2.12.0a0+b4e4ee8.nv")),
    "CUDA 12 throughout": machine(
        "8.6", "cu128.sm86", driver="535.1", cuda=(12, 2), torch=torch_build("2.10.0", "12.8")
    ),
    "a forward-compatibility package": machine("9.0", "cu130.sm90", driver="535.1"),
    "a torch that lists no kernels": machine("8.6", "cu130.sm86", torch=torch_build(images="")),
    "no Triton where none is used": without_triton(machine("8.6", "cu130.sm86")),
    "a GPU that no kernel exists for": machine("7.5", None),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_no_false_alarm(case):
    diagnosis = diagnose(HEALTHY[case])
    assert (diagnosis.ok, diagnosis.problems) == (True, ())
    assert to_text(diagnosis).endswith("No problems.")


FAULTS = {
    "another GPU's slice": (machine("9.0", "cu130.sm86"), "sm_86 runs on 8.6", INSTALL),
    "an `a` image": (machine("12.1", "cu130.sm120a"), "sm_120a runs on 12.0 only", INSTALL),
    "one of two GPUs": (machine("8.6 9.0", "cu130.sm86"), "(SM 9.0)", INSTALL),
    "the tools alone": (machine("8.6", None), "the tools alone", INSTALL),
    "beside a GPU with no kernel": (machine("7.5 8.6", None), "alone", f"{INSTALL} --arch 8.6"),
    "a named GPU": (
        machine("8.6 9.0", "cu130.sm86", named=True),
        "(SM 9.0)",
        f"{INSTALL} --arch '8.6;9.0'",
    ),
    "a CUDA 12 wheel under a CUDA 13 torch": (
        machine("8.6", "cu128.sm86"),
        "built for CUDA 12.8, but torch 2.11.0 uses CUDA 13.0",
        INSTALL,
    ),
    "a CUDA 12 torch, which can stay": (
        machine("8.6", "cu130.sm86", torch=torch_build("2.10.0", "12.8")),
        "needs torch 2.11",
        INSTALL,
    ),
    "a torch too old for any wheel": (
        machine("8.6", "cu130.sm86", torch=torch_build("2.9.1", "12.8")),
        "needs torch 2.11",
        " torch==2.11.0",
    ),
    "a CPU torch": (
        machine("8.6", "cu130.sm86", torch=torch_build("2.13.0+cpu", None, "")),
        "without CUDA",
        " torch==2.11.0",
    ),
    "a CPU torch and the tools": (
        machine("8.6", None, torch=torch_build("2.13.0+cpu", None, "")),
        "without CUDA",
        f"{INSTALL} --replace-torch",
    ),
    "no torch": (machine("8.6", "cu130.sm86", torch=None), "not installed", " torch==2.11.0"),
    "no torch and the tools": (machine("8.6", None, torch=None), "not installed", INSTALL),
    "a broken torch": (
        machine("8.6", "cu130.sm86", torch=None, torch_error="ImportError: libcudnn.so.9"),
        "libcudnn.so.9",
        " --force-reinstall torch==2.11.0",
    ),
    "a torch without this GPU": (
        machine("12.0", "cu130.sm120", torch=torch_build(images="sm_80 sm_90")),
        "torch has no kernels for SM 12.0",
        " torch==2.11.0",
    ),
    "a GPU that CUDA 13 dropped": (machine("7.0", None), "no kernels for SM 7.0", " torch==2.10.0"),
    "a GPU that CUDA 12.8 dropped": (machine("6.1", None), "for SM 6.1", " torch==2.7.1"),
    "that GPU under CUDA 12.8": (
        machine("6.1", None, torch=torch_build("2.10.0", "12.8", "sm_70 sm_75")),
        "no kernels for SM 6.1",
        " torch==2.7.1",
    ),
    "a GPU older than every torch": (machine("3.7", None), "for SM 3.7", "builds may have one"),
    "a GPU newer than every torch": (
        machine("13.0", "cu130.fat"),
        "SM 13.0",
        "builds may have one",
    ),
    "GPUs that no one torch serves": (machine("6.1 12.0", None), "SM 6.1", "only SM 12.0 visible"),
    "an old driver": (
        machine("8.6", "cu130.sm86", **OLD_DRIVER),
        "driver 570.86.10 knows only CUDA 12.8",
        f"{INSTALL} --replace-torch",
    ),
    "an old driver and no torch": (
        machine("8.6", "cu130.sm86", torch=None, **OLD_DRIVER),
        "this wheel uses CUDA 13.0",
        INSTALL,
    ),
    "a driver too old for anything": (
        machine("8.6", "cu130.sm86", driver="470.1", cuda=(11, 4)),
        "knows only CUDA 11.4",
        "driver 580 or later",
    ),
    "an undefined symbol": (
        machine("8.6", "cu130.sm86", torch=torch_build("2.99.0"), load_error="undefined symbol: f"),
        "did not load: undefined symbol: f",
        " torch==2.11.0",
    ),
    "a damaged library": (
        machine("8.6", "cu130.sm86", load_error="file too short"),
        "did not load: file too short",
        f"{INSTALL} --reinstall",
    ),
    "a damaged library and no GPU": (
        machine("", "cu130.sm86", load_error="file too short"),
        "did not load: file too short",
        f"{INSTALL} --arch 8.6 --reinstall",
    ),
    "CUDA that does not start": (
        machine("8.6", "cu130.sm86", cuda_error="unknown error"),
        "cannot start CUDA",
        "kernel modules afresh",
    ),
    "a driver upgraded under a running kernel": (
        machine("", None, local=LocalGpus(absent_because="Driver/library version mismatch")),
        "version mismatch",
        "kernel modules afresh",
    ),
    "no Triton where it is the only hope": (
        without_triton(machine("7.5", None)),
        "Triton is not installed",
        "get it",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_each_fault_has_its_cause_and_one_fix(case):
    facts, cause, fix = FAULTS[case]
    diagnosis = diagnose(facts)
    assert diagnosis.ok is False
    assert any(cause in problem.message for problem in diagnosis.problems)
    (given,) = {problem.fix for problem in diagnosis.problems}
    assert given.endswith(fix)
    assert to_text(diagnosis).count("Fix: ") == 1
    assert json.loads(to_json(diagnosis))["problems"][0]["fix"] == given


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_no_fix_names_a_torch_that_would_get_a_problem_in_its_turn(cpu, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: cpu)
    builds = {build.release: build for build in TORCH_BUILDS if build.cpu == cpu}
    sms = ["3.7", "6.1", "7.0", "8.7", "12.0", "13.0"]
    named = set()
    for gpus, driver in product(combinations_with_replacement(sms, 2), [{}, OLD_DRIVER]):
        facts = machine(" ".join(gpus), "cu130.fat", torch=torch_build(cuda=None), **driver)
        if pin := re.search(r"torch===?(\S+)$", diagnose(facts).problems[0].fix):
            build = builds[pin[1]]
            mended = replace(facts, torch=torch_build(build.release, build.cuda, build.images))
            assert [each for each in diagnose(mended).problems if "torch" in each.fix] == [], gpus
            named.add(pin[1])
    assert named == set(builds)


def test_the_table_of_builds_describes_the_real_torch():
    import torch

    release = torch.__version__.partition("+")[0]
    for build in TORCH_BUILDS:
        if (build.release, build.cuda, build.cpu) == (release, torch.version.cuda, CPU):
            assert build.images == torch._C._cuda_getArchFlags()
            return
    pytest.skip(f"no fix names torch {torch.__version__}")


def test_with_no_index_the_fix_builds_for_every_gpu_and_for_the_driver(monkeypatch):
    monkeypatch.setattr("archwheel.runtime.fixes.known_index", lambda _: None)
    problem = diagnose(machine("8.6 9.0", "cu130.sm86", **OLD_DRIVER)).problems[0]
    assert problem.fix.startswith("nox -s build -- --arch '8.6;9.0' --stack cu128 && ")
    assert " torch==2.10.0 dist/" in problem.fix


def test_an_index_that_cannot_be_used_is_mentioned(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_INDEX", "htps://127.0.0.1/")
    diagnosis = diagnose(machine("9.0", "cu130.sm86"))
    assert diagnosis.notes[0].startswith("ARCHWHEEL_INDEX: 'htps://127.0.0.1/' is not an index")
    assert diagnosis.problems[0].fix.startswith("nox -s build")


def test_its_reasons_are_the_ones_that_dispatch_gives():
    facts = machine("9.0", "cu130.sm86")
    setup = Setup(facts.manifest, "2.11.0", "13.0", triton_rejection=lambda _: None)
    for op in json.loads(to_json(diagnose(facts)))["ops"]:
        support = choose(op["name"], Sm(9, 0), setup)
        assert op["backend"] == support.backend
        assert [each["reason"] for each in op["rejected"]] == [r.reason for r in support.rejected]


def test_with_no_gpu_there_is_no_verdict():
    diagnosis = diagnose(machine("", None, torch=None))
    assert (diagnosis.ok, diagnosis.problems) == (None, ())
    assert "No GPU was judged" in to_text(diagnosis)


def test_sixteen_gpus_of_two_kinds_fit_one_screen():
    text = to_text(diagnose(machine("8.6 9.0 " * 8, "cu130.sm86")))
    assert len(text.splitlines()) <= 24


def test_another_packages_error_stays_one_line_of_text():
    facts = machine("8.6", None, torch=None, torch_error="one\n    Fix: \x1b[31mtwo")
    text = to_text(diagnose(facts))
    assert "\x1b" not in text
    assert text.count("\n    Fix: ") == 1


def test_it_shows_which_gpus_get_8_bit_activations_and_what_the_others_lack():
    manifest = planned_setup("8.6;9.0;12.0").manifest
    diagnosis = diagnose(machine("8.6 8.9 9.0 12.1", None, manifest=manifest))
    assert diagnosis.ok
    rows = [op for op in json.loads(to_json(diagnosis))["ops"] if op["features"]]
    found = {op["sm"]: (each["variant"], each["cause"]) for op in rows for each in op["features"]}
    assert found == {
        "8.6": (None, "no-kernel"),
        "8.9": (None, "not-built"),
        "9.0": ("sm90a", None),
        "12.1": ("sm120f", None),
    }
    text = to_text(diagnosis)
    assert "mxfp8 activations: variant sm120f, sm_120f" in text
    assert re.search(rf"no mxfp8 activations: .*\(SM 8.9\).*Fix: .*{INSTALL}", text)
