"""vLLM loads and shards a checkpoint; the result is compared with the reference on the whole."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from vllm.distributed import get_tp_group
from vllm.forward_context import set_forward_context

from archwheel import ops
from archwheel.selftest.cases import assert_close
from benchmarks.gpt_oss_checkpoint import TINY, write_checkpoint

# gpt-oss's 90 blocks of channels, and heads enough for 16 ranks.
SIZE = replace(
    TINY,
    num_hidden_layers=1,
    hidden_size=64,
    intermediate_size=2880,
    num_attention_heads=16,
    num_key_value_heads=16,
)


@pytest.fixture(scope="module")
def wide_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    write_checkpoint(folder, SIZE)
    return folder


@pytest.fixture(scope="module")
def whole(wide_checkpoint):
    tensors = load_file(max(wide_checkpoint.glob("*.safetensors")))
    return ops.Mxfp4Experts.from_checkpoint(
        *(
            tensors[f"model.layers.0.mlp.experts.{matrix}_proj_{part}"]
            for matrix in ("gate_up", "down")
            for part in ("blocks", "scales", "bias")
        )
    )


@pytest.fixture
def x():
    return torch.randn(9, SIZE.hidden_size, generator=torch.Generator().manual_seed(0)).bfloat16()


def test_vllms_block_matches_the_reference(configure, load_model, wide_checkpoint, whole, x):
    config = configure(wide_checkpoint)
    block = load_model(config).model.layers[0].mlp
    logits = torch.nn.functional.linear(x, block.router.weight, block.router.bias)
    with set_forward_context(None, config):
        out = block((x, logits))
    assert_close(out, ops.reference.mxfp4_moe(x, whole, router_logits=logits))
    held = sum(parameter.nbytes for parameter in block.experts.parameters())
    assert held == whole.nbytes


@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
def test_the_ranks_sum_to_the_whole(
    configure, load_model, wide_checkpoint, whole, x, ranks, monkeypatch
):
    """At 4 and 8 the last rank is narrower, and at 16 it has no channels."""
    logits = torch.randn(len(x), SIZE.num_local_experts, generator=torch.Generator().manual_seed(1))
    monkeypatch.setattr(get_tp_group(), "world_size", ranks)
    total = torch.zeros(x.shape)
    for rank in range(ranks):
        monkeypatch.setattr(get_tp_group(), "rank_in_group", rank)
        model = load_model(configure(wide_checkpoint, tensor_parallel_size=ranks))
        shard = model.model.layers[0].mlp.experts.routed_experts
        assert shard.quant_method.experts.nbytes < 1.2 * whole.nbytes / ranks
        total += shard.forward_monolithic(x, logits)
    assert_close(total, ops.reference.mxfp4_moe(x, whole, router_logits=logits))


def test_the_setting_quantises_a_large_batch(
    configure, load_model, wide_checkpoint, whole, x, monkeypatch
):
    monkeypatch.setenv("ARCHWHEEL_MOE_ACTIVATIONS", "mxfp8")
    config, x = configure(wide_checkpoint), x.repeat(16, 1)
    block = load_model(config).model.layers[0].mlp
    logits = torch.nn.functional.linear(x, block.router.weight, block.router.bias)
    with set_forward_context(None, config):
        out = block((x, logits))
    assert_close(out, ops.reference.mxfp4_moe(x, whole, router_logits=logits, activations="mxfp8"))
