"""Which of the model's layers are given to our kernels."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from archwheel.integrations.vllm import model
from archwheel.integrations.vllm.model import FusedALinearMethod, RopeInTheCacheWriter, takes_norms
from archwheel.integrations.vllm.norm import OverlappingNorm
from benchmarks.gpt_oss_checkpoint import TINY, write_checkpoint


def on_fused_a(loaded):
    return {
        name.rpartition(".")[2]: layer
        for name, layer in loaded.named_modules()
        if isinstance(getattr(layer, "quant_method", None), FusedALinearMethod)
    }


def in_last_layer(checkpoint, name):
    return load_file(max(checkpoint.glob("*.safetensors")))[f"model.layers.1.{name}"]


def stored_router(checkpoint):
    return [in_last_layer(checkpoint, f"mlp.router.{name}") for name in ("weight", "bias")]


def test_it_takes_the_attentions_projections_and_the_head(configure, load_model):
    assert on_fused_a(load_model(configure())).keys() == {"qkv_proj", "o_proj", "lm_head"}


@torch.inference_mode()
def test_beside_vllms_norms_a_padded_router_gives_the_checkpoints_logits(
    configure, load_model, checkpoint, monkeypatch
):
    monkeypatch.setattr(model, "takes_norms", lambda config: False)
    router = on_fused_a(load_model(configure()))["router"]
    weight, bias = stored_router(checkpoint)
    x = torch.randn(3, TINY.hidden_size).bfloat16()
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(router(x), expected)
    torch.testing.assert_close(
        torch.compile(router, backend="aot_eager", fullgraph=True)(x), expected
    )


def test_sizes_that_it_does_not_cover_stay_with_vllm(configure, load_model, tmp_path):
    write_checkpoint(tmp_path, replace(TINY, hidden_size=96))
    assert not on_fused_a(load_model(configure(tmp_path)))


def test_a_named_linear_back_end_is_kept(configure, load_model):
    assert not on_fused_a(load_model(configure(linear_backend="torch")))


@torch.inference_mode()
@pytest.mark.parametrize("name", ["qkv_proj", "o_proj"])
def test_one_compiled_graph_serves_small_and_large_batches(configure, load_model, name):
    """vLLM traces once, at a large batch, and drops the guards."""
    layer, graphs = on_fused_a(load_model(configure()))[name], []

    def keep(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(layer, backend=keep, fullgraph=True)
    for tokens in (100, 2, 16, 17):
        x = torch.randn(tokens, layer.weight.shape[1]).bfloat16()
        torch._dynamo.mark_dynamic(x, 0)
        expected = torch.nn.functional.linear(x, layer.weight, layer.bias)
        torch.testing.assert_close(compiled(x)[0], expected)
    (graph,) = graphs
    assert "fused_a_gemm" in graph.code


@torch.inference_mode()
def test_a_norm_gives_what_vllms_does_with_the_checkpoints_weight(
    configure, load_model, checkpoint
):
    norm = load_model(configure()).model.layers[-1].input_layernorm
    stored = in_last_layer(checkpoint, "input_layernorm.weight")
    assert isinstance(norm, OverlappingNorm) and torch.equal(norm.weight, stored)
    x, residual = torch.randn(2, 5, TINY.hidden_size).bfloat16()
    compiled = torch.compile(norm, backend="aot_eager", fullgraph=True)
    expected = norm.forward_native(x.clone(), residual.clone())
    torch.testing.assert_close(compiled(x, residual), expected, rtol=2e-2, atol=1e-5)
    torch.testing.assert_close(norm(x), norm.forward_native(x))


@torch.inference_mode()
def test_one_compiled_graph_norms_and_routes_small_and_large_batches(
    configure, load_model, checkpoint
):
    norm = load_model(configure()).model.layers[-1].post_attention_layernorm
    assert torch.equal(norm.weight, in_last_layer(checkpoint, "post_attention_layernorm.weight"))
    compiled = torch.compile(norm, backend="aot_eager", fullgraph=True)
    for stance, tokens in (("default", 300), ("fail_on_recompile", 2)):
        x, residual = (torch.randn(tokens, TINY.hidden_size).bfloat16() for _ in range(2))
        expected = norm.forward_native(x.clone(), residual.clone())
        for each in (x, residual):
            torch._dynamo.mark_dynamic(each, 0)
        with torch.compiler.set_stance(stance):
            (normed, logits), total = compiled(x, residual)
        torch.testing.assert_close((normed, total), expected, rtol=2e-2, atol=1e-5)
        routed = torch.nn.functional.linear(normed, *stored_router(checkpoint))
        torch.testing.assert_close(logits, routed)


def test_more_ranks_keep_vllms_norms(configure):
    assert not takes_norms(configure(tensor_parallel_size=2))


def test_rope_stays_in_the_model_for_another_attention(configure, load_model):
    def is_handed_over(**options):
        rope = load_model(configure(**options)).model.layers[0].attn.rotary_emb
        return isinstance(rope, RopeInTheCacheWriter)

    assert is_handed_over()
    assert not is_handed_over(attention_backend="TRITON_ATTN")
