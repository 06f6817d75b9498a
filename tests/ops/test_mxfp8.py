"""Which calls are quantised, and by what. CPU tensors pose as a GPU's, for a stand-in op."""

import math
import warnings

import pytest
import torch

from archwheel import ops
from archwheel.arch.sm import Sm
from archwheel.ops import dispatcher, loader, moe, proof
from archwheel.ops.activations import min_pairs_per_expert
from archwheel.runtime.support import Cause
from archwheel.selftest.cases import relative_error
from tests.ops.calls import forget_choices, opaque_arguments, small_inputs
from tests.ops.wheels import planned_setup

EXPERTS, TOP_K = 6, 4


def batch(variant=None, *, more=0, dtype=torch.float16):
    """The smallest that `variant` quantises, with `more` tokens."""
    tokens = math.ceil(min_pairs_per_expert(variant) * EXPERTS / TOP_K) + more
    return small_inputs("mxfp4_moe", "cpu", tokens, dtype=dtype)


def quantised(inputs, **options):
    return ops.mxfp4_moe(**inputs, activations="mxfp8", **options)


class Gpu:
    """Records the compiled op's calls, and answers them from the reference."""

    def __init__(self):
        self.calls = []
        self.fault = lambda x, experts: (x, experts)

    def run(self, x, *arguments):
        logits, ids, weights, top_k, _, _, out, variant, mxfp8 = arguments[6:]
        experts = ops.Mxfp4Experts(*arguments[:6])
        self.calls.append((variant, mxfp8))
        if variant == "sm120f":
            x, experts = self.fault(x, experts)
        routing = {"router_logits": logits, "topk_ids": ids, "topk_weights": weights}
        activations = "mxfp8" if mxfp8 else None
        out.copy_(
            ops.reference.mxfp4_moe(x, experts, **routing, top_k=top_k, activations=activations)
        )


@pytest.fixture
def plug(monkeypatch):
    def plug(sm, wheel="fat"):
        gpu, setup = Gpu(), planned_setup(wheel)
        forget_choices(monkeypatch)
        monkeypatch.setattr(loader, "setup", lambda: setup)
        monkeypatch.setattr("archwheel.runtime.loader.device_sm", lambda _: Sm.from_dotted(sm))
        monkeypatch.setattr(dispatcher, "device_sm", lambda _: Sm.from_dotted(sm))
        for module in (moe, proof):
            monkeypatch.setattr(module, "compiled_op", lambda _: gpu.run)
        return gpu

    with warnings.catch_warnings(action="error", category=ops.FallbackWarning):
        yield plug


@pytest.mark.parametrize("compiled", [False, True])
def test_the_reference_back_end_quantises_large_batches_only(compiled):
    torch.compiler.reset()
    run = torch.compile(quantised, fullgraph=True, dynamic=True, backend="aot_eager")
    run = run if compiled else quantised
    small, large = batch(more=-1, dtype=torch.float32), batch(dtype=torch.float32)
    assert torch.equal(run(small), ops.mxfp4_moe(**small))
    with torch.compiler.set_stance("fail_on_recompile"):
        result = run(large)
    assert torch.equal(result, ops.reference.mxfp4_moe(**large, activations="mxfp8"))
    assert 0.02 < relative_error(result, ops.mxfp4_moe(**large)) < 0.1
    choice = ops.support("mxfp4_moe", "cpu", activations="mxfp8")
    answers = [choice.activations_for(len(each["x"]), TOP_K, EXPERTS) for each in (small, large)]
    assert answers == [None, "mxfp8"]


def test_the_opaque_op_takes_the_option_last_and_names_a_bad_one():
    arguments = opaque_arguments("mxfp4_moe", batch(), None)
    report = torch.library.opcheck(torch.ops.archwheel_dispatch.mxfp4_moe, (*arguments, " MXFP8"))
    assert set(report.values()) == {"SUCCESS"}
    with pytest.raises(ValueError, match="`activations` must be None or 'mxfp8'"):
        torch.ops.archwheel_dispatch.mxfp4_moe(*arguments, "fp8")
    with pytest.raises(ValueError, match="`activations` is an argument of mxfp4_moe"):
        ops.support("sink_attention", activations="mxfp8")


@pytest.mark.parametrize(
    ("sm", "wheel", "sixteen", "eight"),
    [
        ("8.9", "fat", "sm89", "sm89"),
        ("9.0", "fat", "sm90a", "sm90a"),
        ("10.0", "fat", "sm89", "sm89"),
        ("12.1", "12.0", "sm120f", "sm120f"),
        ("9.0", "8.9+PTX", "sm89", "sm89"),
        ("8.9", "8.6+PTX", "sm80", "sm89"),
    ],
)
def test_support_says_what_each_batch_gets(plug, sm, wheel, sixteen, eight):
    gpu = plug(sm, wheel)
    choice = ops.support("mxfp4_moe", "cpu", activations="mxfp8")
    assert (choice.variant, choice.activations) == (eight, "mxfp8")
    assert f"mxfp8 activations: variant {eight}" in str(ops.support("mxfp4_moe", "cpu"))
    for more, served in [(-1, (sixteen, False)), (0, (eight, True))]:
        inputs = batch(eight, more=more)
        quantised(inputs)
        assert gpu.calls[-1] == served
        assert bool(choice.activations_for(len(inputs["x"]), TOP_K, EXPERTS)) == served[1]
    ops.mxfp4_moe(**inputs)
    assert gpu.calls[-1] == (sixteen, False)


@pytest.mark.parametrize(
    ("sm", "wheel", "backend", "words"),
    [
        ("8.6", "fat", None, r"no kernel for this GPU \(SM 8.6\).*8.9. Fix: leave out"),
        ("8.9", "8.6", None, r"not built for this GPU \(SM 8.9\).*Fix: .*--arch 8.9"),
        ("9.0", "fat", "cuda:sm80", "variant sm80 lacks it, unlike sm90a, sm89"),
    ],
)
def test_without_fp8_it_runs_in_16_bits_and_says_so_once(
    plug, sm, wheel, backend, words, monkeypatch
):
    gpu = plug(sm, wheel)
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    with pytest.warns(ops.FallbackWarning, match=f"runs in 16 bits.*{words}") as caught:
        for _ in range(3):
            quantised(batch("sm90a"), backend=backend)
    assert [each.filename for each in caught] == [__file__]
    assert gpu.calls == [("sm80", False)] * 3
    choice = ops.support("mxfp4_moe", "cpu", activations="mxfp8")
    assert backend or (choice.activations is None and "16-bit activations" in str(choice))


def test_the_reference_on_a_gpu_quantises_only_if_it_was_asked_for(plug):
    plug("9.0")
    inputs = batch(dtype=torch.float32)
    exact = ops.reference.mxfp4_moe(**inputs)
    assert not torch.equal(quantised(inputs, backend="reference"), exact)
    with pytest.warns(ops.FallbackWarning, match="only the cuda back end has them.*float32"):
        assert torch.equal(quantised(inputs), exact)


def test_new_code_is_proven_once_and_leaves_the_global_generator_alone(plug):
    gpu, inputs = plug("12.0"), batch()
    quantised(batch(more=-1))
    assert gpu.calls == [("sm120f", False)]
    state = torch.get_rng_state()
    with torch.inference_mode():
        quantised(inputs)
    assert torch.equal(torch.get_rng_state(), state)
    assert ("sm89", True) in gpu.calls
    gpu.calls.clear()
    quantised(inputs)
    assert gpu.calls == [("sm120f", True)]


def test_a_capture_gets_the_witness_until_the_proof(plug, monkeypatch):
    gpu = plug("12.0")
    for capturing, served in [(True, "sm89"), (False, "sm120f"), (True, "sm120f")]:
        monkeypatch.setattr(dispatcher, "is_capturing", lambda _, answer=capturing: answer)
        gpu.calls.clear()
        quantised(batch())
        assert gpu.calls[-1] == (served, True) and (len(gpu.calls) == 1) == capturing


def with_scales(change, projection):
    def fault(x, experts):
        checkpoint = list(experts.to_checkpoint())
        checkpoint[projection] = change(checkpoint[projection])
        return x, ops.Mxfp4Experts.from_checkpoint(*checkpoint)

    return fault


def scales_of_the_next_token(x, experts):
    blocks = x.float().unflatten(1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True).log2().ceil().exp2()
    return (blocks / scales * scales.roll(1, 0)).flatten(1), experts


def failing(x, experts):
    raise RuntimeError("launching failed: too many resources\nand a stack")


FAULTS = {
    "gate-up scales of other rows": with_scales(lambda scales: scales.roll(8, 1), 1),
    "down scales of other blocks": with_scales(lambda scales: scales.roll(1, 2), 4),
    "swapped nibbles": with_scales(lambda codes: (codes >> 4) | (codes << 4), 3),
    "scales of other tokens": scales_of_the_next_token,
    "swapped columns": lambda x, e: (x.unflatten(1, (-1, 2, 16)).flip(2).flatten(1), e),
    "one token lost": lambda x, e: (x.index_fill(0, torch.tensor(len(x) - 1), 0), e),
    "NaN": lambda x, e: (x.index_fill(0, torch.tensor(0), math.nan), e),
    "float16 only": lambda x, e: (-x if x.dtype == torch.float16 else x, e),
    "an error": failing,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_rejected_and_the_witness_serves(plug, fault):
    gpu, inputs = plug("12.0"), batch()
    gpu.fault = FAULTS[fault]
    words = "served by sm89: variant sm120f was rejected.*selftest --json"
    with pytest.warns(ops.FallbackWarning, match=words) as caught:
        results = [quantised(inputs) for _ in range(2)]
    assert [each.filename for each in caught] == [__file__]
    assert gpu.calls[-2:] == [("sm89", True)] * 2
    assert relative_error(results[0], quantised(inputs, backend="reference")) == 0
    for activations in (None, "mxfp8"):
        choice = ops.support("mxfp4_moe", "cpu", activations=activations)
        assert (choice.variant, choice.rejected[0].cause) == ("sm89", Cause.DISPROVED)


def test_selftest_can_still_reach_a_rejected_variant_by_name(plug):
    gpu = plug("12.0")
    gpu.fault = FAULTS["NaN"]
    assert quantised(batch(), backend="cuda:sm120f").isnan().any()
    with pytest.warns(ops.FallbackWarning):
        assert not quantised(batch(), backend="cuda").isnan().any()
    assert quantised(batch(), backend="cuda:sm120f").isnan().any()


def test_sums_of_13_bits_pass_the_proof(plug):
    """8-bit tensor cores may add less exactly than float32 does."""
    gpu = plug("12.0")

    def rounding(x, experts):
        noise = torch.randn(experts.gate_up_bias.shape, generator=torch.Generator().manual_seed(0))
        tensors = list(experts.tensors)
        tensors[2] = experts.gate_up_bias + noise * 2**-13
        return x, ops.Mxfp4Experts(*tensors)

    gpu.fault = rounding
    assert proof.disproof("sm120f", torch.device("cpu")) is None


def test_a_full_gpu_is_not_held_against_the_variant(plug):
    gpu = plug("12.0")

    def full(x, experts):
        raise RuntimeError("archwheel: torch could not allocate 4096 bytes of scratch")

    healthy, gpu.fault = gpu.fault, full
    with pytest.raises(torch.OutOfMemoryError):
        quantised(batch())
    gpu.fault = healthy
    quantised(batch())
    assert gpu.calls[-1] == ("sm120f", True)
