"""The reference against transformers' own gpt-oss modules."""

import math

import pytest
import torch
from transformers import GptOssConfig
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.masking_utils import create_causal_mask, create_sliding_window_causal_mask
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss

from archwheel import ops
from archwheel.ops import reference
from archwheel.selftest import cases

CONFIG = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_local_experts": 6,
    "num_experts_per_tok": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_hidden_layers": 2,
    "sliding_window": 20,
    "attn_implementation": "eager",
}
LENGTHS = [(50, 50), (1, 77), (0, 9), (13, 41), (1, 1)]


def attention_inputs(**options):
    common = {"heads": 8, "kv_heads": 2, "dtype": torch.float32, "device": "cpu"}
    return cases.attention_inputs(LENGTHS, **common | options)


def transformers_attention(inputs):
    """Each sequence as a whole prefill under transformers' mask, keeping its last rows."""
    config = GptOssConfig(**CONFIG)
    module = gpt_oss.GptOssAttention(config, 0).eval()
    module.sinks.data = inputs["sinks"].float()
    make_mask = create_sliding_window_causal_mask if inputs["window"] else create_causal_mask
    queries = inputs["q"].split([count for count, _ in LENGTHS])
    outputs = []
    for sequence, (q, (count, length)) in enumerate(zip(queries, LENGTHS, strict=True)):
        pages = [sequence] if inputs["block_table"] is None else inputs["block_table"][sequence]
        k, v = (inputs[name][pages].flatten(0, 1)[:length] for name in "kv")
        q = torch.cat([q.new_zeros(length - count, *q.shape[1:]), q])
        mask = make_mask(config, torch.zeros(1, length, 1), None, None)
        q, k, v = (tensor.transpose(0, 1)[None] for tensor in (q, k, v))
        output, _ = gpt_oss.eager_attention_forward(module, q, k, v, mask, module.scaling)
        outputs.append(output[0, length - count :].detach())
    return torch.cat(outputs)


@pytest.mark.parametrize("scores_per_chunk", [2**26, 2000])
@pytest.mark.parametrize("page_size", [None, 16, 1])
@pytest.mark.parametrize("window", [None, 20])
def test_attention_matches_transformers(window, page_size, scores_per_chunk, monkeypatch):
    monkeypatch.setattr(reference, "_SCORES_PER_CHUNK", scores_per_chunk)
    inputs = attention_inputs(window=window, page_size=page_size)
    result = reference.sink_attention(**inputs)
    assert cases.worst_row_error(result, transformers_attention(inputs)) < 1e-5


def test_the_generated_sinks_are_too_large_to_ignore_in_any_row():
    inputs = attention_inputs()
    ignored = inputs | {"sinks": inputs["sinks"] - math.inf}
    plain = reference.sink_attention(**ignored)
    assert cases.worst_row_error(plain, transformers_attention(ignored)) < 1e-5
    for row, true_row in zip(plain, reference.sink_attention(**inputs), strict=True):
        assert cases.relative_error(row, true_row) > 10 * cases.ERROR_BOUND


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cu_seqlens_q", lambda value: value.flip(0)),
        ("cu_seqlens_q", lambda value: value + 1),
        ("seqlens_k", lambda value: value + 100),
        ("seqlens_k", lambda value: -value),
        ("block_table", lambda value: value + 100),
        ("block_table", lambda value: value - 100),
        ("max_seqlen_q", lambda value: value - 1),
        ("max_seqlen_k", lambda value: value - 1),
    ],
)
def test_the_reference_names_inconsistent_lengths(name, change):
    inputs = attention_inputs()
    with pytest.raises(ValueError, match=f"`{name}` must"):
        ops.sink_attention(**inputs | {name: change(inputs[name])})


@torch.no_grad()
def test_the_moe_matches_transformers_from_checkpoint_bytes_to_output():
    checkpoint = cases.random_checkpoint(6, 96, 160, device="cpu")
    mlp = gpt_oss.GptOssMLP(GptOssConfig(**CONFIG, experts_implementation="eager")).eval()
    for name, (blocks, scales, bias) in [("gate_up", checkpoint[:3]), ("down", checkpoint[3:])]:
        weight = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        getattr(mlp.experts, f"{name}_proj").copy_(weight)
        getattr(mlp.experts, f"{name}_proj_bias").copy_(bias)
    generator = torch.Generator().manual_seed(0)
    for parameter in mlp.router.parameters():
        parameter.normal_(std=0.1, generator=generator)
    x = torch.randn(40, 96, generator=generator)
    hidden = x @ mlp.experts.gate_up_proj[0]
    assert hidden[:, 0::2].max() > 7 and hidden[:, 1::2].min() < -7, "the clamps must bite"

    experts = ops.Mxfp4Experts.from_checkpoint(*checkpoint)
    logits, weights, ids = mlp.router(x)
    expected = mlp(x[None])[0][0]
    for routing in ({"router_logits": logits}, {"topk_ids": ids, "topk_weights": weights}):
        assert cases.worst_row_error(ops.mxfp4_moe(x, experts, **routing), expected) < 1e-5


def test_absent_experts_add_nothing_and_repeated_ones_add_twice():
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint(3, 32, 32, device="cpu"))
    x = cases.gemm_inputs(1, 1, 32, dtype=torch.float32, device="cpu")["x"]

    def moe(ids, weights):
        routing = {"topk_ids": torch.tensor([ids]), "topk_weights": torch.tensor([weights])}
        return ops.mxfp4_moe(x, experts, **routing)

    assert torch.equal(moe([2, -1, 2, 3], [0.25, math.nan, 0.5, 1.0]), moe([2], [0.75]))
    assert not moe([-1], [1.0]).any()
    assert reference.route(torch.tensor([[1.0, 2.0, 2.0, 2.0]]), 2)[0].tolist() == [[1, 2]]


def test_one_wrong_row_or_nan_cannot_hide_in_a_large_batch():
    expected = torch.ones(100_000, 4)
    for fault in (0.9, math.nan):
        actual = expected.clone()
        actual[77] = fault
        with pytest.raises(AssertionError, match="worst row"):
            cases.assert_close(actual, expected)


def test_mxfp8_keeps_four_bits_of_each_block_whatever_its_size():
    generator = torch.Generator().manual_seed(0)
    sizes = torch.exp2(torch.arange(-100.0, 100, 5)).repeat_interleave(32)
    rows = (torch.rand(50, len(sizes), generator=generator) + 0.01) * sizes
    rounded = reference.round_to_mxfp8(rows)
    assert 2**-5 < (rounded / rows - 1).abs().max() <= 2**-4
    assert torch.equal(reference.round_to_mxfp8(-rounded), -rounded)


@pytest.mark.parametrize(
    ("largest", "kept"), [(448.0, [448, 2**-9]), (449.0, [448, 0]), (500.0, [512, 0])]
)
def test_mxfp8_takes_the_least_scale_that_does_not_clip(largest, kept):
    block = torch.tensor([largest, 2**-9, *[0] * 62])
    assert reference.round_to_mxfp8(block).tolist() == [*kept, *[0] * 62]


def test_mxfp8_activations_change_the_moe_by_a_few_percent():
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint(4, 256, 256, device="cpu"))
    inputs = cases.moe_inputs(20, experts)
    narrow = reference.mxfp4_moe(**inputs, activations="mxfp8")
    assert 0.01 < cases.relative_error(narrow, reference.mxfp4_moe(**inputs)) < 0.08
    with pytest.raises(ValueError, match="`activations` must be None or 'mxfp8'"):
        reference.mxfp4_moe(**inputs, activations="fp8")
