"""Hard cases for the Triton fallback, run by the interpreter on the CPU and compiled on a GPU."""

import math

import torch

from archwheel import ops
from archwheel.selftest import cases

MIXED = [(40, 70), (0, 5), (1, 131), (0, 0), (1, 1), (19, 19)]


def _attention(lengths=MIXED, **options):
    options = {"heads": 8, "kv_heads": 2} | options
    return lambda **common: ("sink_attention", cases.attention_inputs(lengths, **options, **common))


def _no_sinks_and_rows_without_keys(**common):
    op, inputs = _attention([(7, 3), (2, 0), (1, 80)], window=5)(**common)
    padded = torch.cat([inputs["q"], inputs["q"][:3] * math.nan])
    return op, inputs | {"q": padded, "sinks": inputs["sinks"] - math.inf, "scale": 0.3}


def _keys_beside_values_heads_first(**common):
    op, inputs = _attention()(**common)
    both = torch.cat([inputs["k"], inputs["v"]], -1).transpose(0, 2).contiguous().transpose(0, 2)
    return op, inputs | dict(zip("kv", both.chunk(2, -1), strict=True))


def _pages_before_the_window_are_freed(**common):
    op, inputs = _attention([(3, 131)], window=17)(**common)
    freed = inputs["block_table"][0, :7]
    inputs["k"][freed] = inputs["v"][freed] = math.nan
    return op, inputs


def _moe(tokens, count=5, hidden=96, intermediate=160, rank=0, world_size=1, **options):
    def make(device, dtype):
        checkpoint = cases.random_checkpoint(count, hidden, intermediate, device=device)
        experts = ops.Mxfp4Experts.from_checkpoint(*checkpoint, rank=rank, world_size=world_size)
        return "mxfp4_moe", cases.moe_inputs(tokens, experts, dtype=dtype, **options)

    return make


def _padding_rows(**common):
    op, inputs = _moe(6, given_routing=True)(**common)
    inputs["x"][4:] = inputs["topk_weights"][4:] = math.nan
    inputs["topk_ids"][4:] = -1
    inputs["topk_ids"][0] = 2
    inputs["topk_ids"][1, :2] = torch.tensor([-1, 5])
    return op, inputs | {"topk_ids": inputs["topk_ids"].long(), "alpha": 1.0, "limit": 3.0}


def _an_output_past_float16(**common):
    op, inputs = _moe(3, given_routing=True)(**common)
    inputs["experts"].down_bias[3, 7] = 2e5
    inputs["topk_ids"][:] = torch.arange(4)
    inputs["topk_weights"][:] = 0.25
    return op, inputs


HARD_CASES = {
    "mixed": _attention(),
    "window": _attention(window=20, page_size=64, sink_dtype=torch.bfloat16),
    "unpaged-odd-heads": _attention(page_size=None, heads=3, kv_heads=1, head_dim=80),
    "one-slot-pages": _attention([(5, 40)], page_size=1, heads=2, head_dim=128),
    "float8": _attention(float8=True, window=50),
    "no-sinks": _no_sinks_and_rows_without_keys,
    "strided-cache": _keys_beside_values_heads_first,
    "freed-pages": _pages_before_the_window_are_freed,
    "one-token": _moe(1),
    "several-tiles-an-expert": _moe(70, count=2, hidden=32, intermediate=32, top_k=2),
    "shard": _moe(3, rank=1, world_size=2),
    "empty-shard": _moe(3, rank=7, world_size=8),
    "past-float16": _an_output_past_float16,
    "padding-rows": _padding_rows,
}


def check_triton(op, inputs):
    result = getattr(ops, op)(**inputs, backend="triton")
    cases.assert_close(result, getattr(ops.reference, op)(**inputs))
