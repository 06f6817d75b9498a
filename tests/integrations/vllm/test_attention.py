"""vLLM's own attention layers, caches and batch descriptions, against the reference."""

from itertools import accumulate, chain, pairwise

import pytest
import torch
from vllm.forward_context import set_forward_context
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheLayout,
    KVCacheTensor,
    compute_layout_strides,
    create_kv_cache_views,
)

from archwheel import ops
from archwheel.errors import InputError
from archwheel.integrations.vllm.attention import SinkAttentionBackend, SinkAttentionImpl
from archwheel.selftest.cases import assert_close
from benchmarks.gpt_oss_checkpoint import TINY

HEADS, KV_HEADS, DIM = TINY.num_attention_heads, TINY.num_key_value_heads, TINY.head_dim
# Each request's tokens so far, after each step: prefills; then a decode, a chunk and a new prefill.
STEPS = [(0, 0, 0), (70, 15, 0), (71, 40, 3)]


@pytest.fixture(scope="module")
def config(configure):
    return configure()


@pytest.fixture(scope="module")
def layers(config, load_model):
    return attention_layers(load_model(config))


def attention_layers(model):
    """The first has the window."""
    return [block.attn.attn for block in model.model.layers]


def with_rope(layer, heads):
    """By vLLM's own code, for one request's tokens."""
    return layer.impl.rope.forward_native(torch.arange(len(heads)), heads.float())[0]


def as_cached(tokens, scale, cache):
    if cache == "auto":
        return tokens.float()
    return (tokens.float() / scale).to(torch.float8_e4m3fn).float() * scale


def cache_spec(page_size, dtype=torch.bfloat16):
    return AttentionSpec(block_size=page_size, num_kv_heads=KV_HEADS, head_size=DIM, dtype=dtype)


def builder_for(config, layers, spec):
    names = [layer.layer_name for layer in layers]
    return SinkAttentionBackend.get_builder_cls()(spec, names, config, torch.device("cpu"))


def bind_caches_full_of_nan(layers, spec, layout, pages):
    size = len(layers) * pages * spec.page_size_bytes
    strides = compute_layout_strides(spec, pages, len(layers), layout)
    tensor = KVCacheTensor(size, [layer.layer_name for layer in layers], *strides[:2])
    raw = torch.full((size,), -1, dtype=torch.int8)
    for layer, view in zip(
        layers, create_kv_cache_views(raw, spec, pages, layout, tensor), strict=True
    ):
        layer.kv_cache = view


def describe_batch(before, after, table, page_size):
    """Ends with an empty request and a token with no slot, as vLLM pads a CUDA graph's batch."""
    counts = [end - start for start, end in zip(before, after, strict=True)]
    starts = torch.tensor([0, *accumulate([*counts, 0])], dtype=torch.int32)
    slots = [
        int(table[request, token // page_size]) * page_size + token % page_size
        for request, span in enumerate(zip(before, after, strict=True))
        for token in range(*span)
    ]
    return CommonAttentionMetadata(
        query_start_loc=starts,
        query_start_loc_cpu=starts,
        seq_lens=torch.tensor([*after, 0], dtype=torch.int32),
        num_reqs=len(counts) + 1,
        num_actual_tokens=len(slots) + 1,
        max_query_len=max(counts),
        max_seq_len=max(after),
        block_table_tensor=torch.cat([table, torch.zeros_like(table[:1])]),
        slot_mapping=torch.tensor([*slots, -1]),
        positions=torch.tensor([*chain(*map(range, before, after)), 0]),
    )


@pytest.mark.parametrize(("page_size", "cache"), [(16, "auto"), (64, "auto"), (16, "fp8")])
@pytest.mark.parametrize("layout", KVCacheLayout, ids=lambda layout: layout.name)
def test_a_mixed_batch_matches_the_reference(configure, load_model, layout, page_size, cache):
    torch.manual_seed(0)
    config = configure(kv_cache_dtype=cache)
    layers = attention_layers(load_model(config))
    for layer in layers:
        layer._k_scale.fill_(0.03)
        layer._v_scale.fill_(0.7)
    spec = cache_spec(page_size, layers[0].kv_cache_torch_dtype)
    requests, longest = len(STEPS[0]), 80
    table = torch.randperm(requests * 5, dtype=torch.int32).view(requests, 5)
    bind_caches_full_of_nan(layers, spec, layout, table.numel())
    builder = builder_for(config, layers, spec)
    projected = torch.randn(len(layers), requests, longest, HEADS + 2 * KV_HEADS, DIM).bfloat16()
    heads = [HEADS, KV_HEADS, KV_HEADS]

    for before, after in pairwise(STEPS):
        batch = describe_batch(before, after, table, page_size)
        metadata = builder.build(0, batch)
        for layer, tokens, window in zip(
            layers, projected, (TINY.sliding_window, None), strict=True
        ):
            new = [row[start:end] for row, start, end in zip(tokens, before, after, strict=True)]
            padding = torch.full_like(tokens[0, :1], torch.nan)
            q, k, v = torch.cat([*new, padding]).split(heads, dim=1)
            with set_forward_context(
                {layer.layer_name: metadata},
                config,
                slot_mapping={layer.layer_name: batch.slot_mapping},
            ):
                out = layer(q.flatten(1), k.flatten(1), v.flatten(1))
            _, keys, values = tokens.split(heads, dim=2)
            q, _ = layer.impl.rope.forward_native(batch.positions, q.float(), k.float())
            keys = torch.stack([with_rope(layer, each) for each in keys])
            expected = ops.reference.sink_attention(
                q[:-1].float(),
                as_cached(keys, layer._k_scale, cache),
                as_cached(values, layer._v_scale, cache),
                layer.impl.sinks,
                cu_seqlens_q=batch.query_start_loc[:-1],
                seqlens_k=batch.seq_lens[:-1],
                max_seqlen_q=longest,
                max_seqlen_k=longest,
                window=window,
            )
            assert_close(out[:-1].view(expected.shape), expected)


def test_metadata_for_a_graph_aliases_vllms_buffers_and_bounds_every_length(config, layers):
    builder = builder_for(config, layers, cache_spec(16))
    batch = describe_batch((0, 0), (1, 1), torch.zeros(2, 16, dtype=torch.int32), 16)
    metadata = builder.build_for_cudagraph_capture(batch)
    assert builder.get_cudagraph_support(config, cache_spec(16)) == AttentionCGSupport.UNIFORM_BATCH
    assert metadata.max_seq_len == config.model_config.max_model_len
    assert metadata.query_start_loc is batch.query_start_loc
    assert metadata.seq_lens is batch.seq_lens
    assert metadata.block_table is batch.block_table_tensor
    assert metadata.slot_mapping is batch.slot_mapping
    assert metadata.positions is batch.positions


def test_a_non_causal_batch_is_refused(config, layers):
    batch = describe_batch((0,), (2,), torch.zeros(1, 1, dtype=torch.int32), 16)
    with pytest.raises(InputError, match="non-causal"):
        builder_for(config, layers, cache_spec(16)).build(0, batch.replace(causal=False))


def test_the_memory_profile_runs_without_a_cache(config, layers):
    q, k = torch.ones(3, HEADS * DIM).bfloat16(), torch.ones(3, KV_HEADS * DIM).bfloat16()
    with set_forward_context(None, config):
        assert torch.equal(layers[0](q, k, k), torch.zeros_like(q))


def test_a_layer_without_sinks_or_rope_is_plain_attention(config, layers):
    torch.manual_seed(0)
    impl = SinkAttentionImpl(KV_HEADS, DIM, DIM**-0.5, KV_HEADS, None, None, "auto")
    q, k, v = torch.randn(3, 1, KV_HEADS, 16, DIM).bfloat16()
    batch = describe_batch((0,), (16,), torch.zeros(1, 1, dtype=torch.int32), 16)
    metadata = builder_for(config, layers, cache_spec(16)).build(0, batch)
    rows = q[0].transpose(0, 1)
    cache = torch.full((1, KV_HEADS, 16, 2 * DIM), torch.nan, dtype=torch.bfloat16)
    new = k[0].transpose(0, 1), v[0].transpose(0, 1)
    impl.do_kv_cache_update(layers[0], *new, cache, batch.slot_mapping[:-1])
    out = impl.forward(None, rows, *new, cache, metadata, rows.clone())
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    assert_close(out, expected[0].transpose(0, 1))


@pytest.mark.parametrize(
    ("slopes", "cap", "cause"), [([1.0], None, "ALiBi"), (None, 30, "soft cap")]
)
def test_other_score_functions_are_refused(layers, slopes, cap, cause):
    with pytest.raises(InputError, match=cause):
        SinkAttentionImpl(1, DIM, 1.0, 1, slopes, None, "auto", cap)
