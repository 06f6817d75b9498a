"""sink_attention's CUDA variants against the float32 reference."""

import math
import random
from itertools import chain, permutations, product, starmap

import pytest
import torch

from archwheel import ops
from archwheel.formats.manifest import installed_manifest
from archwheel.selftest.cases import assert_close, attention_inputs, relative_error

pytestmark = pytest.mark.op("sink_attention")

# (queries, keys) per sequence. Between them they take every route through the kernels.
BATCHES = {
    "decode-short": [(1, 1), (1, 17), (1, 100)],
    "decode-medium": [(1, 1000)],
    "decode-long": [(1, 21001), (1, 3), (1, 700)],
    "speculative": [(4, 600), (2, 2), (3, 5000)],
    "long-drafts": [(8, 9000), (6, 3000), (7, 7)],
    "prefill": [(333, 333)],
    "prefill-after-long-context": [(280, 6000), (1, 70), (20, 1100), (5, 5)],
    "mixed": [(1, 2500), (200, 200), (0, 0), (1, 5), (70, 901), (0, 40), (2, 300), (9, 9)],
}
MIXED = BATCHES["mixed"]
HEAD_DIMS = [64, 128]
DTYPES = [torch.bfloat16, torch.float16]

every_batch = pytest.mark.parametrize("lengths", BATCHES.values(), ids=BATCHES)
every_head_dim = pytest.mark.parametrize("head_dim", HEAD_DIMS)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def attend(inputs, backend):
    poisoned = torch.full(inputs["q"].shape, math.nan, dtype=inputs["q"].dtype, device="cuda")
    return ops.sink_attention(**inputs, out=poisoned, backend=backend)


def check(inputs, backend):
    actual = attend(inputs, backend)
    assert_close(actual, ops.reference.sink_attention(**inputs))
    return actual


def with_nan_rows(q, count):
    return torch.cat([q, q.new_full((count, *q.shape[1:]), math.nan)])


@pytest.mark.parametrize("window", [None, 128])
@pytest.mark.parametrize(
    "lengths",
    [
        [(1, 4096)],
        [(1, 32768)],
        [(1, 4096)] * 32,
        [(1, 1024)] * 128,
        [(1024, 1024)],
        [(8192, 8192)],
    ],
    ids=lambda lengths: f"{len(lengths)}x{lengths[0][0]}x{lengths[0][1]}",
)
def test_gpt_oss_sizes(backend, lengths, window):
    check(attention_inputs(lengths, window=window, sink_dtype=torch.bfloat16), backend)


@every_batch
@every_head_dim
@every_dtype
def test_head_types(backend, lengths, head_dim, dtype):
    check(attention_inputs(lengths, head_dim=head_dim, dtype=dtype, sink_dtype=dtype), backend)


@every_batch
@every_head_dim
@every_dtype
def test_an_8_bit_cache(backend, lengths, head_dim, dtype):
    for options in ({}, {"window": 128, "page_size": 5, "heads": 6, "kv_heads": 2}):
        inputs = attention_inputs(lengths, head_dim=head_dim, dtype=dtype, float8=True, **options)
        check(inputs, backend)


def test_each_form_of_an_8_bit_caches_scales(backend):
    inputs = attention_inputs(MIXED, float8=True)
    inputs["k"], inputs["v"] = (
        half.view(torch.float8_e4m3fn)
        for half in torch.cat([inputs[name].view(torch.uint8) for name in "kv"], -1).chunk(2, -1)
    )
    per_head = inputs["k_scale"]
    for k_scale, v_scale in [(0.02, 3), (per_head[0], per_head[:1]), (None, None), (0.0, 0.5)]:
        scale = 0.002 if k_scale is None else None
        check(inputs | {"k_scale": k_scale, "v_scale": v_scale, "scale": scale}, backend)
    check(inputs | {"v_scale": per_head.repeat_interleave(2)[::2]}, backend)


@every_dtype
@pytest.mark.parametrize("queries", [1, 40])
def test_every_finite_8_bit_value_is_read_exactly(backend, dtype, queries):
    """Each head has one key. Its weight is 1 with no sink, and shows its score with one."""
    options = {"heads": 4, "kv_heads": 4, "page_size": None, "dtype": dtype, "float8": True}
    inputs = attention_inputs([(queries, 1)], **options) | {"k_scale": None, "v_scale": None}
    codes = torch.arange(256, device="cuda", dtype=torch.uint8).view(1, 1, 4, 64)
    entries = codes.masked_fill(codes % 128 == 127, 0).view(torch.float8_e4m3fn)
    inputs |= {"k": entries, "v": entries, "scale": 0.0}
    inputs["sinks"].fill_(-math.inf)
    assert torch.equal(attend(inputs, backend)[-1], entries[0, 0].to(dtype))
    inputs["sinks"].zero_()
    for column in range(0, 64, 3):
        inputs["q"].zero_()[..., column] = 1 / entries[0, 0, :, column].float().abs().clamp(2**-9)
        check(inputs | {"scale": 1.0}, backend)


@pytest.mark.parametrize(
    ("heads", "kv_heads"), [(8, 1), (4, 4), (6, 2), (14, 2), (32, 2), (71, 1), (200, 1), (260, 4)]
)
def test_any_group_size(backend, heads, kv_heads):
    for lengths in BATCHES.values():
        check(attention_inputs(lengths, heads=heads, kv_heads=kv_heads), backend)


@pytest.mark.parametrize("page_size", [None, 1, 5, 8, 24, 64, 256])
@pytest.mark.parametrize("window", [None, 128])
def test_any_page_size(backend, page_size, window):
    for lengths in BATCHES.values():
        check(attention_inputs(lengths, heads=16, page_size=page_size, window=window), backend)


@pytest.mark.parametrize("window", [1, 2, 15, 127, 129, 700, 4096, 2**40])
@every_head_dim
def test_any_window(backend, window, head_dim):
    for lengths in BATCHES.values():
        inputs = attention_inputs(lengths, heads=16, kv_heads=2, head_dim=head_dim, window=window)
        check(inputs, backend)


@pytest.mark.parametrize("seed", range(32))
def test_random_batches(backend, seed):
    draw = random.Random(seed)
    longest_query = draw.choice([1, 1, 5, 40, 500])
    lengths = []
    for _ in range(draw.choice([1, 2, 3, 9, 40])):
        queries = draw.choice([1, draw.randint(0, longest_query)])
        lengths.append((queries, queries + int(draw.expovariate(1) ** 3 * 300) % 20000))
    kv_heads = draw.choice([1, 2, 3, 8])
    inputs = attention_inputs(
        lengths,
        heads=kv_heads * draw.choice([1, 2, 5, 8, 16]),
        kv_heads=kv_heads,
        head_dim=draw.choice([64, 128]),
        page_size=draw.choice([None, 3, 16, 32, 64]),
        window=draw.choice([None, None, 128, draw.randint(1, 2000)]),
        dtype=draw.choice([torch.bfloat16, torch.float16]),
        float8=seed >= 24,
        seed=seed,
    )
    inputs["max_seqlen_q"] += draw.choice([0, 0, 3, 1000])
    inputs["max_seqlen_k"] += draw.choice([0, 131072])
    check(inputs, backend)


@pytest.mark.parametrize("queries", range(1, 9))
@pytest.mark.parametrize("sequences", [2, 7, 14, 33, 107])
def test_ragged_drafts_are_split_without_losing_a_key(backend, queries, sequences):
    draw = random.Random(sequences)
    lengths = [
        (draw.randint(1, queries), int(2 ** draw.uniform(3, 13))) for _ in range(sequences - 1)
    ]
    lengths.insert(draw.randrange(sequences), (queries, 12000))
    kv_heads = draw.choice([1, 2, 8])
    check(attention_inputs(lengths, heads=8 * kv_heads, kv_heads=kv_heads), backend)


@pytest.mark.parametrize("queries", [1, 30])
def test_more_sequences_than_threads(backend, queries):
    lengths = [(queries if i % 7 == 0 else 1, 30 + i % 50) for i in range(600)]
    lengths[5] = lengths[300] = lengths[599] = (1, 30000)
    check(attention_inputs(lengths, heads=16, kv_heads=2), backend)


@pytest.mark.parametrize("sequences", [70, 130, 300, 520])
@every_head_dim
def test_batches_whose_blocks_serve_several_kv_heads(backend, sequences, head_dim):
    lengths = [(1, 1 + i % 90) for i in range(sequences)]
    lengths[3], lengths[-1] = (2, 9000), (1, 2500)
    check(attention_inputs(lengths, head_dim=head_dim), backend)


def test_more_row_blocks_than_one_pass_of_the_schedule(backend):
    check(
        attention_inputs([(9000, 9000), (6000, 6100)], heads=128, kv_heads=16, window=40), backend
    )


@every_batch
def test_sinks_count(backend, lengths):
    inputs = attention_inputs(lengths)
    with_sinks = check(inputs, backend)
    inputs["sinks"].fill_(-math.inf)
    assert relative_error(check(inputs, backend), with_sinks) > 0.1


@pytest.mark.parametrize("lengths", [[(1, 0), (1, 9000)], [(3, 1)], [(300, 20), (50, 0), (1, 0)]])
@pytest.mark.parametrize("sink", [0.0, -math.inf])
def test_a_query_that_sees_no_key_gives_zeros(backend, lengths, sink):
    inputs = attention_inputs(lengths)
    inputs["sinks"].fill_(sink)
    assert not check(inputs, backend)[0].any()


@pytest.mark.parametrize("lengths", [[], [(0, 0)], [(0, 50), (0, 0)], [(1, 0)], [(90, 0)]])
@pytest.mark.parametrize("page_size", [None, 16])
def test_empty_batches_and_caches(backend, lengths, page_size):
    inputs = attention_inputs(lengths, page_size=page_size)
    assert attend(inputs, backend).shape == inputs["q"].shape
    inputs["q"] = with_nan_rows(inputs["q"], 3)
    assert not attend(inputs, backend).any()


@every_dtype
@pytest.mark.parametrize("slope", [-0.2, 0.01, 0.2, 3])
@pytest.mark.parametrize(
    ("queries", "keys", "sequences"), [(1, 900, 1), (1, 1700, 1), (7, 900, 60), (700, 900, 1)]
)
def test_scores_that_keep_rising_or_falling(backend, dtype, slope, queries, keys, sequences):
    lengths = [(queries, keys)] * sequences
    inputs = attention_inputs(lengths, heads=16, kv_heads=2, page_size=None, dtype=dtype)
    # Only every other head sees the slope, so rows that rescale sit beside rows that do not.
    inputs["q"][:, :, 0] = 8 * (torch.arange(16, device="cuda") % 2)
    inputs["k"][0, :, :, 0] = slope * (torch.arange(keys, device="cuda")[:, None] - keys // 2)
    inputs["sinks"].fill_(-math.inf)
    check(inputs, backend)


@pytest.mark.parametrize("scale", [0.0, 0.02, 1.0, 30.0])
def test_any_scale(backend, scale):
    check(attention_inputs(MIXED) | {"scale": scale}, backend)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_keys_and_values_side_by_side_in_any_stride_order(backend, order):
    for lengths in (MIXED, BATCHES["decode-medium"]):
        inputs = attention_inputs(lengths, page_size=64)
        stored = torch.cat([inputs["k"], inputs["v"]], -1).permute(*order, 3).contiguous()
        cache = stored.permute(*map(order.index, range(3)), 3)
        inputs["k"], inputs["v"] = cache.chunk(2, -1)
        check(inputs, backend)


@every_batch
def test_strided_arguments(backend, lengths):
    inputs = attention_inputs(lengths)
    inputs["q"] = inputs["q"].repeat(1, 2, 2)[:, :64, 64:]
    inputs["k"] = inputs["k"].transpose(1, 2).contiguous().transpose(1, 2)
    table = inputs["block_table"]
    inputs["block_table"] = table.repeat(1, 3)[:, : table.shape[1]]
    around = torch.full((64, len(inputs["q"]), 72), 7.0, dtype=torch.bfloat16, device="cuda")
    out = ops.sink_attention(**inputs, out=around[..., :64].transpose(0, 1), backend=backend)
    assert_close(out, ops.reference.sink_attention(**inputs))
    assert (around[..., 64:] == 7).all()


def test_a_cache_broadcast_over_heads(backend):
    inputs = attention_inputs(MIXED, kv_heads=1)
    check(inputs | {name: inputs[name].expand(-1, -1, 8, -1) for name in "kv"}, backend)


def test_pages_beyond_32_bit_offsets(backend):
    page_elements = 16 * 8 * 64
    first_page = 2**31 // page_elements
    cache = torch.empty(first_page + 1024, 16, 8, 64, dtype=torch.bfloat16, device="cuda")
    for lengths in (MIXED, BATCHES["decode-medium"]):
        inputs = attention_inputs(lengths)
        expected = ops.reference.sink_attention(**inputs)
        for name, pages in (("k", cache[:-512]), ("v", cache[512:])):
            pages[first_page:][: len(inputs[name])] = inputs[name]
            inputs[name] = pages
        inputs["block_table"] += first_page
        assert_close(attend(inputs, backend), expected)


@pytest.mark.parametrize("page_size", [16, 64])
@pytest.mark.parametrize("queries", [1, 150])
def test_pages_that_left_the_window_are_not_read(backend, queries, page_size):
    inputs = attention_inputs([(queries, 1000)], window=128, page_size=page_size)
    all_nan_page = len(inputs["k"]) - 1
    inputs["block_table"][0, : (1000 - queries - 127) // page_size] = all_nan_page
    check(inputs, backend)


@every_batch
def test_padding_rows_are_zero_and_leave_real_rows_alone(backend, lengths):
    inputs = attention_inputs([*lengths, (0, 0), (0, 0)])
    tokens = len(inputs["q"])
    inputs["q"] = with_nan_rows(inputs["q"], 37)
    beside_nan = check(inputs, backend)
    assert not beside_nan[tokens:].any()
    inputs["q"][tokens:] = 1000
    assert torch.equal(attend(inputs, backend), beside_nan)


@every_batch
def test_results_repeat_exactly(backend, lengths):
    inputs = attention_inputs(lengths * 3)
    first = check(inputs, backend)
    assert all(torch.equal(attend(inputs, backend), first) for _ in range(20))


@pytest.mark.parametrize("window", [None, 128])
@pytest.mark.parametrize("queries", [1, 3, 7, 100])
def test_a_graph_replays_with_other_lengths(backend, queries, window):
    inputs = attention_inputs([(queries, 20000)] * 3, window=window)
    inputs["max_seqlen_k"] = 131072
    out = attend(inputs, backend)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ops.sink_attention(**inputs, out=out, backend=backend)
    for keys, starts in [
        ([20000, 300, 9000], [0, queries, 2 * queries, 3 * queries]),
        ([100, 100, 100], [0, 1, 2, 3]),
        ([700, 0, 0], [0, queries, queries, queries]),
    ]:
        inputs["q"].normal_()
        inputs["seqlens_k"].copy_(torch.tensor(keys))
        inputs["cu_seqlens_q"].copy_(torch.tensor(starts))
        graph.replay()
        assert_close(out, ops.reference.sink_attention(**inputs))


@every_batch
def test_each_call_sees_the_output_of_the_one_before(backend, lengths):
    inputs = attention_inputs(lengths)
    inputs["sinks"].fill_(-math.inf)

    def in_a_row(between):
        q = inputs["q"]
        for _ in range(6):
            q = ops.sink_attention(**inputs | {"q": q}, scale=2.0, backend=backend)
            between()
        return q

    expected = in_a_row(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = in_a_row(lambda: None)
    graph.replay()
    assert torch.equal(actual, expected)


@pytest.mark.sanitizer
@pytest.mark.parametrize("name", ["block_table", "seqlens_k", "cu_seqlens_q"])
def test_wild_metadata_stays_inside_the_tensors(backend, name):
    wild = [-(2**31), -7, -1, 0, 3, 60, 10**6, 2**31 - 1]
    draw = random.Random(name)
    drafts = [(7, 9000), *[(1, 5)] * 5]
    for lengths in ([(1, 300)] * 2, [(1, 9000), (1, 5)], drafts, [(60, 100), (1, 600), (30, 30)]):
        inputs = attention_inputs(lengths, heads=8, kv_heads=1)
        good = inputs[name]
        for _ in range(3):
            bad = good.new_tensor(draw.choices(wild, k=good.numel())).view(good.shape)
            guarded = inputs["q"].new_full((3, *inputs["q"].shape), 7)
            ops.sink_attention(**inputs | {name: bad}, out=guarded[1], backend=backend)
            assert (guarded[::2] == 7).all()
        check(inputs, backend)


def small_batch_for_each_kernel(head_dim, dtype):
    sms = torch.cuda.get_device_properties().multi_processor_count
    # Too many sequences for clusters, with one, two and four warps to share their keys.
    drafts = [[(queries, 3200), *[(1, 20)] * (sms // 3)] for queries in (2, 3, 5)]
    for lengths, options in [
        *product(drafts, [{}, {"float8": True}]),
        ([(2, 300), (1, 20)], {}),
        ([(30, 700), (1, 50), (50, 50)], {}),
        ([(270, 2000)], {}),
        ([(20, 2000)], {}),
        ([(100, 300)], {"window": 128}),
        ([(100, 300)], {"window": 130}),
        ([(40, 70)], {"page_size": 5}),
        # Each fills the GPU with blocks of one height.
        ([(24, 24)] * sms, {}),
        ([(32, 32)] * sms, {}),
        ([(1, 300), (1, 20)], {"float8": True}),
        ([(40, 170)], {"float8": True}),
    ]:
        inputs = attention_inputs(
            lengths, heads=8, kv_heads=1, head_dim=head_dim, dtype=dtype, **options
        )
        yield inputs | {"q": with_nan_rows(inputs["q"], 2)}


@pytest.mark.sanitizer
@every_head_dim
@every_dtype
def test_small_batches(backend, head_dim, dtype):
    for inputs in small_batch_for_each_kernel(head_dim, dtype):
        check(inputs, backend)


@pytest.mark.sanitizer
def test_many_short_sequences(backend):
    # A persistent block goes round its buffers more than once.
    check(attention_inputs([(9, 12)] * 80, window=128), backend)
    # Teams of warps share a block.
    check(attention_inputs([(1, 40)] * 130), backend)


def kernels_launched(batches, backend):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for inputs in batches:
            attend(inputs, backend)
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if "sink_attention::" in event.name]


def test_short_contexts_take_one_launch(backend):
    batches = [
        attention_inputs([(queries, 1300), *[(queries, 400)] * others])
        for queries, others in product([1, 4, 7], [0, 4, 9, 20])
    ]
    assert len(kernels_launched(batches, backend)) == len(batches)
    for inputs in batches:
        check(inputs, backend)


def test_the_small_batches_reach_every_kernel(backend):
    each_type = starmap(small_batch_for_each_kernel, product(HEAD_DIMS, DTYPES))
    launched = set(kernels_launched(chain.from_iterable(each_type), backend))
    variants = installed_manifest().ops["sink_attention"].variants
    (variant,) = (each for each in variants if backend == f"cuda:{each.name}")
    assert len(launched) == len(variant.kernels)
