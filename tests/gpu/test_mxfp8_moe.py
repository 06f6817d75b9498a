"""mxfp4_moe with 8-bit activations, against the reference that quantises in the same way."""

import math
from itertools import count, product

import pytest
import torch

from archwheel import ops
from archwheel.ops import activations, proof
from archwheel.ops.library import compiled_op
from archwheel.selftest import cases
from archwheel.selftest.cases import moe_inputs, random_checkpoint
from tests.gpu.model import MODELLED, is_modelled
from tests.gpu.test_mxfp4_moe import (
    EXPERTS,
    HIDDEN,
    dtypes,
    fill_free_memory,
    pack,
    reference,
    run,
    small_checkpoint,
    small_experts,
)
from tests.gpu.variants import loadable, quantising
from tests.ops.calls import forget_choices

pytestmark = pytest.mark.op("mxfp4_moe", mxfp8=True)

TOKENS = 300
GATE_UP_SCALES = 1
native = pytest.mark.op("mxfp4_moe", mxfp8=True, modelled=False)


@pytest.fixture(autouse=True)
def at_any_size(backend, request, monkeypatch):
    forget_choices(monkeypatch)
    monkeypatch.setitem(activations.MIN_PAIRS_PER_EXPERT, backend.removeprefix("cuda:"), 0)
    if backend == MODELLED and is_modelled():
        request.getfixturevalue("model")


def batch(tokens=TOKENS, experts=None, **options):
    return moe_inputs(tokens, experts or small_experts(), **options) | {"activations": "mxfp8"}


def check(inputs, backend):
    result = run(inputs, backend).cpu()
    cases.assert_close(result, reference(inputs), cases.MXFP8_ROW_ERROR_BOUND)


@native
@pytest.mark.sanitizer
@dtypes
def test_every_kernel_on_a_small_layer(dtype, backend):
    inputs = batch(given_routing=True, dtype=dtype)
    inputs["topk_ids"][::2, 0] = 3
    inputs["topk_ids"][::7] = -1
    check(inputs, backend)


def test_16_bits_would_not_pass(backend):
    inputs = batch()
    wide = reference(inputs | {"activations": None})
    assert cases.relative_error(run(inputs, backend).cpu(), wide) > 2 * cases.ERROR_BOUND


@dtypes
def test_every_batch_width(dtype, backend):
    """The widest batch of any variant is 288. The largest counts make several batches."""
    counts = [16 * units - units % 3 for units in range(1, 21)] + [0, 1, 289, 576, 700]
    ids = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).cuda()[:, None]
    experts = pack(small_checkpoint(len(counts)))
    inputs = batch(len(ids), experts, top_k=1, given_routing=True, dtype=dtype)
    check(inputs | {"topk_ids": ids}, backend)


def test_one_three_and_five_blocks(backend):
    for hidden, intermediate in product((32, 96, 160), repeat=2):
        check(batch(experts=pack(small_checkpoint(5, hidden, intermediate))), backend)


def test_many_experts_and_many_choices(backend):
    check(batch(experts=pack(small_checkpoint(200, 64, 96)), top_k=32), backend)


@dtypes
def test_gpt_oss_sizes(dtype, backend):
    # The model is a thousand times slower than the instruction.
    experts, tokens = (4, 40) if backend == MODELLED and is_modelled() else (32, 4096)
    check(batch(tokens, pack(random_checkpoint(experts)), dtype=dtype), backend)


@pytest.mark.parametrize("world_size", [4, 16])
def test_tensor_parallel_shards_sum_to_the_whole(world_size, backend):
    checkpoint = small_checkpoint(4, 320, 2880)
    inputs = batch(100, pack(checkpoint))
    shards = (pack(checkpoint, rank=rank, world_size=world_size) for rank in range(world_size))
    total = sum(run(inputs | {"experts": shard}, backend).float() for shard in shards)
    cases.assert_close(total.cpu(), reference(inputs))


def test_all_tokens_may_choose_the_same_experts(backend):
    inputs = batch()
    inputs["router_logits"][:, [1, 2, 7, 15]] += 20
    check(inputs, backend)


def test_ids_that_repeat_or_name_no_expert(backend):
    inputs = batch(given_routing=True)
    ids = inputs["topk_ids"]
    ids[::3], ids[1::3, 1], ids[2::9] = -1, -1, 5
    inputs["topk_weights"][ids < 0] = math.nan
    check(inputs, backend)
    assert not run(inputs | {"topk_ids": torch.full_like(ids, -1)}, backend).any()


@dtypes
@pytest.mark.parametrize("factor", [30, 1000])
def test_outlier_channels(factor, dtype, backend):
    inputs = batch(dtype=dtype)
    check(inputs | {"x": cases.with_outliers(inputs["x"], factor)}, backend)


def test_blocks_of_unlike_scales_all_count(backend):
    """Each block of x is scaled by a power of two, and the weights that meet it by its inverse."""
    powers = torch.arange(HIDDEN // 32) * 5 % 7 - 3
    checkpoint = small_checkpoint()
    checkpoint[GATE_UP_SCALES].copy_(checkpoint[GATE_UP_SCALES] - powers)
    inputs = batch(experts=pack(checkpoint))
    inputs["x"] *= powers.exp2().repeat_interleave(32).cuda()
    check(inputs, backend)


@pytest.mark.parametrize(
    ("dtype", "power"),
    [*product([torch.bfloat16], [-90, -30, 30, 90]), (torch.float16, -10), (torch.float16, 12)],
    ids=str,
)
def test_tiny_and_huge_inputs(dtype, power, backend):
    checkpoint = small_checkpoint()
    checkpoint[GATE_UP_SCALES].copy_(checkpoint[GATE_UP_SCALES].int() - power)
    inputs = batch(experts=pack(checkpoint), dtype=dtype)
    inputs["x"] *= 2.0**power
    check(inputs, backend)


def test_tokens_of_unlike_sizes_and_of_zeros(backend):
    inputs = batch()
    inputs["x"] *= (torch.arange(TOKENS).cuda()[:, None] % 23 - 20).exp2()
    inputs["x"][::5] = 0
    inputs["x"][1::5, 32:96] = 0
    check(inputs, backend)


@pytest.mark.parametrize(
    ("alpha", "limit"), [(0.6, 2.5), (1.702, 0.01), (1.702, 0), (3, 1e4), (0, math.inf)]
)
def test_other_limits(alpha, limit, backend):
    check(batch() | {"alpha": alpha, "limit": limit}, backend)


@dtypes
def test_nan_and_infinity_stay_in_their_token(dtype, backend):
    inputs = batch(dtype=dtype)
    clean = run(inputs, backend)
    inputs["x"][1::8] = math.nan
    inputs["x"][3::8, 40] = math.nan
    inputs["x"][5::8, 70] = math.inf
    inputs["router_logits"][7::8] = math.nan
    result = run(inputs, backend)
    assert torch.equal(result[::2], clean[::2])
    assert result[1::8].isnan().all() and result[3::8].isnan().all()


def test_rows_may_be_slices_and_nothing_beside_them_is_written(backend):
    inputs = batch()
    x, out = torch.full((2, TOKENS + 1, HIDDEN + 8), math.nan, dtype=torch.bfloat16, device="cuda")
    inside, out = (slice(TOKENS), slice(HIDDEN)), out.clone()
    x[inside] = inputs["x"]
    ops.mxfp4_moe(**inputs | {"x": x[inside]}, out=out[inside], backend=backend)
    assert torch.equal(out[inside], run(inputs, backend))
    assert out[TOKENS:].isnan().all() and out[:, HIDDEN:].isnan().all()


def test_results_repeat_whatever_the_scratch_memory_held(backend):
    inputs = batch()
    first = run(inputs, backend)
    for byte in (0xFF, 0x00, 0x7F, 0x01):
        fill_free_memory(byte)
        assert torch.equal(run(inputs, backend), first)


def test_calls_back_to_back_in_a_graph_follow_changed_inputs(backend):
    def two_layers(x):
        for _ in range(2):
            x = run(inputs | {"x": x, "router_logits": x[:, :EXPERTS]}, backend)
        return x

    inputs = batch()
    x = inputs["x"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = two_layers(x)
    for seed in (1, 2):
        x.copy_(batch(seed=seed)["x"])
        graph.replay()
        assert torch.equal(out, two_layers(x))


@native
def test_the_rule_decides_eager_and_compiled(backend, monkeypatch):
    monkeypatch.undo()
    least = activations.min_pairs_per_expert(backend.removeprefix("cuda:")) * EXPERTS // 4
    torch.compiler.reset()
    compiled = torch.compile(ops.mxfp4_moe, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (least - 1, least):
        inputs = batch(tokens)
        result = run(inputs, backend)
        assert torch.equal(result, run(inputs | {"activations": None}, backend)) == (tokens < least)
        assert torch.equal(result, compiled(**inputs, backend=backend))
    check(inputs, backend)


@native
def test_a_variant_without_fp8_says_so_and_its_raw_op_refuses(backend):
    inputs, wide = batch(), [each for each in loadable("mxfp4_moe") if each not in quantising()]
    with pytest.warns(ops.FallbackWarning, match=f"lacks it, unlike .*{backend[5:]}"):
        assert torch.equal(run(inputs, wide[0]), run(inputs | {"activations": None}, wide[0]))
    x, routing = inputs["x"], (inputs["router_logits"], None, None, 4)
    arguments = x, *inputs["experts"].tensors, *routing, 1.702, 7.0, torch.empty_like(x)
    with pytest.raises(ValueError, match="sm80"):
        compiled_op("mxfp4_moe")(*arguments, "sm80", True)


new_code = pytest.mark.op("mxfp4_moe", mxfp8=True, only=MODELLED)


@new_code
@pytest.mark.filterwarnings("error::archwheel.ops.FallbackWarning")
def test_new_code_proves_itself_but_not_in_a_capture(backend, monkeypatch):
    proofs = []
    monkeypatch.setattr(
        "archwheel.ops.mxfp8.disproof", lambda *case: proofs.append(case) or proof.disproof(*case)
    )
    inputs, graph = batch(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run(inputs, None)
    graph.replay()
    assert not proofs and torch.equal(captured, run(inputs, "cuda:sm89"))
    for _ in range(2):
        assert torch.equal(run(inputs, None), run(inputs, backend))
    assert len(proofs) == 1


if is_modelled():

    @new_code
    def test_each_wrong_layout_fails_and_is_rejected_at_first_use(backend, model, monkeypatch):
        inputs = batch()
        for fault in count(1):
            if not model.plant_fault(fault):
                break
            forget_choices(monkeypatch)
            with pytest.raises(AssertionError, match="relative error"):
                check(inputs, backend)
            with pytest.warns(ops.FallbackWarning, match="sm120f was rejected.*selftest"):
                assert torch.equal(run(inputs, None), run(inputs, "cuda:sm89"))
            assert ops.support("mxfp4_moe", activations="mxfp8").variant == "sm89"
        assert fault > 1
