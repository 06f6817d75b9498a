import random

import pytest

from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError
from archwheel.runtime.choice import BACKENDS, choose
from archwheel.runtime.support import Cause, Rejection
from tests.ops.wheels import setup_with

AMPERE, HOPPER, SPARK = Sm(8, 6), Sm(9, 0), Sm(12, 1)


@pytest.mark.parametrize(
    ("images", "newer", "sm", "variant", "image"),
    [
        ("sm_86 sm_121", "sm_121", "8.6", "sm80", "sm_86"),
        ("sm_86 sm_121", "sm_121", "12.1", "sm90", "sm_121"),
        ("sm_86", "", "8.9", "sm80", "sm_86"),
        ("sm_120", "sm_120f", "12.1", "sm90", "sm_120f"),
        ("sm_86 compute_86", "", "9.0", "sm80", "compute_86"),
        ("sm_120 compute_100", "sm_120", "14.0", "sm80", "compute_100"),
        ("sm_100", "compute_90", "10.0", "sm80", "sm_100"),
    ],
)
def test_no_false_alarm_where_the_code_runs(images, newer, sm, variant, image):
    def never(_):
        pytest.fail("Triton must not be probed when the cuda back end serves")

    setup = setup_with(images, newer, triton_rejection=never)
    choice = choose("sink_attention", Sm.from_dotted(sm), setup)
    assert (choice.backend, choice.variant, str(choice.image)) == ("cuda", variant, image)
    assert choice.rejected == ()


@pytest.mark.parametrize(
    ("setup", "sm", "cause", "words"),
    [
        (setup_with("sm_86 sm_121"), HOPPER, Cause.NOT_BUILT, "not built for this GPU (SM 9.0)"),
        (setup_with("sm_120a"), SPARK, Cause.NOT_BUILT, "sm_120a runs on 12.0 only"),
        (setup_with("sm_86", ops=["fused_a_gemm"]), AMPERE, Cause.NOT_BUILT, "leaves out sink"),
        (setup_with("sm_86", manifest=None), AMPERE, Cause.NOT_BUILT, "the tools alone"),
        (setup_with("compute_86", driver_cuda=(12, 9)), HOPPER, Cause.NOT_BUILT, "knows CUDA 12.9"),
        (setup_with("sm_86", torch_cuda="12.8"), AMPERE, Cause.NOT_LOADED, "uses CUDA 12.8"),
        (setup_with("sm_86", torch_cuda=None), AMPERE, Cause.NOT_LOADED, "without CUDA"),
        (setup_with("sm_86", torch_version="2.9.1"), AMPERE, Cause.NOT_LOADED, "torch 2.11 or"),
        (setup_with("sm_86", load_error="no libx.so"), AMPERE, Cause.NOT_LOADED, "no libx.so"),
        (setup_with("sm_86"), Sm(7, 5), Cause.NO_KERNEL, "no kernel exists for this GPU"),
    ],
)
def test_each_cause_has_its_own_reason_and_a_fix_if_one_exists(setup, sm, cause, words):
    choice = choose("sink_attention", sm, setup)
    (rejection,) = choice.rejected
    assert (choice.backend, rejection.backend, rejection.cause) == ("triton", "cuda", cause)
    assert words in rejection.reason
    assert (rejection.fix is None) == (cause is Cause.NO_KERNEL)


def test_the_fix_is_the_install_command_when_an_index_is_known(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_INDEX", "https://wheels.example/")
    choice = choose("fused_a_gemm", HOPPER, setup_with("sm_86"))
    assert "archwheel install --index https://wheels.example" in str(choice)


@pytest.mark.parametrize("torch_version", ["2.11.0a0+git1a2b", "2.16.0.dev20261201+cu132", "3.0"])
def test_newer_and_vendor_builds_of_torch_are_accepted(torch_version):
    setup = setup_with("sm_86", torch_version=torch_version, torch_cuda="13.2")
    assert choose("fused_a_gemm", AMPERE, setup).backend == "cuda"


def test_forcing_lists_every_back_end_and_never_substitutes():
    choice = choose("sink_attention", HOPPER, setup_with("sm_86"), forced="cuda")
    assert choice.backend is None
    assert [rejection.backend for rejection in choice.rejected] == list(BACKENDS)
    both = setup_with("sm_86 sm_90", "sm_90")
    assert choose("fused_a_gemm", HOPPER, both, forced="cuda:sm80").variant == "sm80"
    for sm, forced in [(AMPERE, "cuda:sm90"), (HOPPER, "cuda:sm81")]:
        choice = choose("fused_a_gemm", sm, both, forced=forced)
        assert choice.backend is None and "sm80" in choice.rejected[0].reason


def test_unknown_names_are_refused_with_the_known_ones():
    with pytest.raises(InputError, match="sink_attention"):
        choose("attention", AMPERE, setup_with("sm_86"))
    with pytest.raises(InputError, match="'reference'"):
        choose("sink_attention", AMPERE, setup_with("sm_86"), forced="torch")


def test_whatever_the_facts_each_skipped_back_end_is_explained_and_the_image_runs():
    generator = random.Random(0)
    names = ["sm_80", "sm_86", "sm_90a", "sm_100f", "sm_120a", "sm_121", "compute_100"]
    broken = Rejection("triton", Cause.NO_TRITON, "broken", "mend it")
    seen = set()
    for _ in range(300):
        triton = generator.choice([None, broken])
        setup = setup_with(
            " ".join(generator.sample(names, generator.randint(1, 3))),
            triton_rejection=lambda _, triton=triton: triton,
        )
        sm = generator.choice([Sm(7, 0), *sm_table()])
        uncovered = dict.fromkeys(generator.sample(BACKENDS[:2], generator.randint(0, 1)), "odd")
        choice = choose("sink_attention", sm, setup, uncovered=uncovered)
        skipped = BACKENDS[: BACKENDS.index(choice.backend)]
        assert tuple(rejection.backend for rejection in choice.rejected) == skipped
        (variant,) = setup.manifest.ops["sink_attention"].variants
        runs = any(image.runs_on(sm) for image in variant.images) and "cuda" not in uncovered
        assert (choice.backend == "cuda") == runs
        assert choice.backend != "triton" or (triton is None and "triton" not in uncovered)
        seen.add(choice.backend)
    assert seen == set(BACKENDS)
