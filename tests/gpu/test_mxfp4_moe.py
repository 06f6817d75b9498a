"""mxfp4_moe against float32. The token counts reach each of the kernels' three routes."""

import math
from functools import cache

import pytest
import torch

from archwheel import ops
from archwheel.selftest.cases import assert_close, moe_inputs, random_checkpoint

pytestmark = pytest.mark.op("mxfp4_moe")

EXPERTS, HIDDEN, INTERMEDIATE = 16, 288, 160
routes = pytest.mark.parametrize("tokens", [5, 16, 300], ids=["self-routed", "planned", "sorted"])
dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])


def pack(checkpoint, **shard):
    return ops.Mxfp4Experts.from_checkpoint(*checkpoint, **shard).to("cuda")


def small_checkpoint(count=EXPERTS, hidden=HIDDEN, intermediate=INTERMEDIATE):
    """Small layers are packed and checked on the CPU, which is quicker under a sanitizer."""
    return random_checkpoint(count, hidden, intermediate, device="cpu")


@cache
def small_experts():
    return pack(small_checkpoint())


def run(inputs, backend):
    return ops.mxfp4_moe(**inputs, out=torch.full_like(inputs["x"], math.nan), backend=backend)


def reference(inputs):
    if inputs["experts"].nbytes < 32 << 20:
        inputs = {key: v.to("cpu") if hasattr(v, "to") else v for key, v in inputs.items()}
    return ops.reference.mxfp4_moe(**inputs).cpu()


def fill_free_memory(byte):
    """torch keeps these blocks once they are freed, and gives them out as scratch."""
    _ = [torch.full((1 << size,), byte, dtype=torch.uint8, device="cuda") for size in range(12, 23)]


def check(inputs, backend):
    assert_close(run(inputs, backend).cpu(), reference(inputs))


@pytest.mark.sanitizer
@routes
@dtypes
def test_every_kernel_on_a_small_layer(tokens, dtype, backend):
    check(moe_inputs(tokens, small_experts(), dtype=dtype), backend)


@pytest.mark.parametrize(
    ("count", "token_counts", "dtype"),
    [
        (32, (1, 8, 64, 512, 4096), torch.bfloat16),
        (32, (1, 64, 512), torch.float16),
        (128, (1, 64, 4096), torch.bfloat16),
    ],
    ids=["20b", "20b-fp16", "120b"],
)
def test_gpt_oss_sizes(count, token_counts, dtype, backend):
    experts = pack(random_checkpoint(count))
    for tokens in token_counts:
        check(moe_inputs(tokens, experts, dtype=dtype), backend)


@pytest.mark.parametrize(
    ("count", "hidden", "intermediate", "top_k"),
    [(1, 32, 32, 1), (3, 64, 1056, 3), (7, 1120, 32, 2), (40, 96, 96, 32), (200, 224, 64, 6)],
)
def test_awkward_sizes(count, hidden, intermediate, top_k, backend):
    experts = pack(small_checkpoint(count, hidden, intermediate))
    for tokens in (1, 5, 9, 33, 170, 2100):
        check(moe_inputs(tokens, experts, top_k=top_k), backend)


def test_the_most_experts(backend):
    experts = pack(small_checkpoint(1024, 32, 32))
    for tokens in (2, 20, 129):
        check(moe_inputs(tokens, experts, top_k=8), backend)


@dtypes
def test_every_batch_width(dtype, backend):
    counts = torch.tensor([16 * units - units % 3 for units in range(1, EXPERTS + 1)])
    ids = torch.arange(EXPERTS).repeat_interleave(counts).cuda()[:, None]
    inputs = moe_inputs(len(ids), small_experts(), top_k=1, given_routing=True, dtype=dtype)
    check(inputs | {"topk_ids": ids}, backend)


@routes
def test_all_tokens_may_choose_the_same_experts(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    inputs["router_logits"][:, [1, 2, 7, 15]] += 20
    check(inputs, backend)


@routes
def test_tied_logits_go_to_the_lower_id(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    logits = inputs["router_logits"].round().clamp(max=0)  # with zeros of both signs
    logits[:, 3] = -math.inf
    check(inputs | {"router_logits": logits}, backend)


@routes
@pytest.mark.parametrize("other", [torch.float32, torch.float16])
def test_scores_and_biases_have_their_own_dtypes_and_strides(tokens, other, backend):
    checkpoint = small_checkpoint()
    experts = pack([t.to(other) if t.is_floating_point() else t for t in checkpoint])
    for given_routing in (False, True):
        inputs = moe_inputs(tokens, experts, given_routing=given_routing)
        for name in inputs.keys() & {"router_logits", "topk_weights", "topk_ids"}:
            dtype = torch.int64 if name == "topk_ids" else other
            inputs[name] = inputs[name].to(dtype).T.contiguous().T
        check(inputs | {"alpha": 0.6, "limit": 2.5}, backend)


@routes
def test_an_output_past_float16_that_routing_brings_back_into_range(tokens, backend):
    checkpoint = small_checkpoint()
    checkpoint[5][3, 7] = 2e5  # one expert's down bias
    inputs = moe_inputs(tokens, pack(checkpoint), given_routing=True, dtype=torch.float16)
    inputs["topk_ids"][:] = torch.arange(4)
    inputs["topk_weights"][:] = 0.25
    check(inputs, backend)


@routes
def test_rows_may_be_slices_and_nothing_beside_them_is_written(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    x, out = torch.full((2, tokens + 1, HIDDEN + 8), math.nan, dtype=torch.bfloat16, device="cuda")
    inside = (slice(tokens), slice(HIDDEN))
    x[inside] = inputs["x"]
    out = out.clone()
    ops.mxfp4_moe(**inputs | {"x": x[inside]}, out=out[inside], backend=backend)
    assert torch.equal(out[inside], run(inputs, backend))
    assert out[tokens:].isnan().all() and out[:, HIDDEN:].isnan().all()


@pytest.mark.sanitizer
@routes
@pytest.mark.parametrize("id_dtype", [torch.int32, torch.int64])
def test_ids_that_repeat_or_name_no_expert(tokens, id_dtype, backend):
    inputs = moe_inputs(tokens, small_experts(), given_routing=True)
    ids = inputs["topk_ids"].to(id_dtype)
    ids[0] = -1
    ids[1] = torch.tensor([EXPERTS, -7, 2, torch.iinfo(id_dtype).min + 3])
    ids[2:5] = 5
    inputs["topk_weights"][(ids < 0) | (ids >= EXPERTS)] = math.nan
    check(inputs | {"topk_ids": ids}, backend)
    assert not run(inputs | {"topk_ids": torch.full_like(ids, -1)}, backend).any()


@pytest.mark.sanitizer
@routes
def test_nan_padding_rows_leave_real_rows_alone(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    clean = run(inputs, backend)
    inputs["x"][1::2] = math.nan
    inputs["router_logits"][1::4] = math.nan
    padded = run(inputs, backend)
    assert torch.equal(padded[::2], clean[::2])
    assert padded[1::2].isnan().all()


@routes
def test_results_repeat_whatever_the_scratch_memory_held(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    first = run(inputs, backend)
    for byte in (0xFF, 0x00, 0x7F, 0x01):
        fill_free_memory(byte)
        assert torch.equal(run(inputs, backend), first)


@routes
def test_calls_back_to_back_in_a_graph_follow_changed_routing(tokens, backend):
    def three_layers(inputs):
        x = inputs["x"]
        for _ in range(3):
            x = ops.mxfp4_moe(x, inputs["experts"], router_logits=x[:, :EXPERTS], backend=backend)
        return x

    inputs = moe_inputs(tokens, small_experts())
    three_layers(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = three_layers(inputs)
    for seed in (1, 2, 3):
        expected = moe_inputs(tokens, small_experts(), seed=seed)["x"]
        inputs["x"].copy_(expected)
        graph.replay()
        for _ in range(3):
            torch.cuda.synchronize()
            layer = {"x": expected, "router_logits": expected[:, :EXPERTS].clone()}
            expected = run(inputs | layer, backend)
        assert torch.equal(out, expected)


@pytest.mark.parametrize("world_size", [4, 16])
def test_tensor_parallel_shards_sum_to_the_whole(world_size, backend):
    checkpoint = small_checkpoint(8, 320, 2880)
    shards = [pack(checkpoint, rank=rank, world_size=world_size) for rank in range(world_size)]
    whole = pack(checkpoint)
    for tokens in (2, 10, 200):
        inputs = moe_inputs(tokens, whole)
        total = sum(run(inputs | {"experts": shard}, backend).float() for shard in shards)
        assert_close(total.cpu(), reference(inputs))


@routes
@pytest.mark.parametrize(
    ("dtype", "scale_bytes", "spread"),
    [(torch.bfloat16, range(256), 120), (torch.float16, range(105, 143), 24)],
    ids=["bf16", "fp16"],
)
def test_every_code_with_every_scale_byte(tokens, dtype, scale_bytes, spread, backend):
    """One channel is 1/16 and the rest are 0, so the output is one column of weights, exactly."""
    hidden = 16 * len(scale_bytes)
    checkpoint = small_checkpoint(hidden=hidden, intermediate=64)
    gate_up_blocks, _, gate_up_bias, down_blocks, down_scales, down_bias = checkpoint
    for tensor in (gate_up_blocks, gate_up_bias, down_bias):
        tensor.zero_()
    gate_up_bias[:, 0] = 1 / 8  # the sigmoid is 1/2 when alpha is 0
    rows = torch.arange(hidden)
    codes, scales = rows % 16, rows // 16 + scale_bytes.start
    down_blocks[:, :, 0, 0] = codes
    down_scales[:, :, 0] = scales
    down_scales[:, :, 1] = (scales + spread).clamp(
        max=254
    )  # sets the row's range, and adds nothing
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
    weights = torch.cat([values, -values])[codes] * torch.exp2(scales.double() - 127)

    inputs = moe_inputs(4 * tokens, pack(checkpoint), top_k=1, given_routing=True, dtype=dtype)
    out = run(inputs | {"alpha": 0.0}, backend).cpu()
    assert torch.equal(out, (weights / 16).to(dtype).expand_as(out))


def test_packing_on_the_gpu_matches_the_cpu_and_needs_little_memory():
    checkpoint = random_checkpoint(4)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    experts = pack(checkpoint)
    assert torch.cuda.max_memory_allocated() - before - experts.nbytes < 48 << 20
    on_cpu = pack([tensor.cpu() for tensor in checkpoint])
    assert all(map(torch.equal, experts.tensors, on_cpu.to("cuda").tensors))


@pytest.mark.parametrize("tokens", [16, 300, 20000])
def test_scratch_memory_is_as_documented(tokens, backend):
    inputs = moe_inputs(tokens, small_experts())
    out = torch.empty_like(inputs["x"])
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    ops.mxfp4_moe(**inputs, out=out, backend=backend)
    rows = 4 * tokens + 15 * EXPERTS
    columns = 64 * (math.ceil(HIDDEN / 64) + math.ceil(INTERMEDIATE / 64))
    allocator_rounding = 1 << 20
    assert (
        torch.cuda.max_memory_allocated() - before < rows * (2 * columns + 16) + allocator_rounding
    )
