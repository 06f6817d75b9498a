"""When the projections and the head go to fused-A, and when they stay with torch."""

from dataclasses import replace

import pytest
import torch

from archwheel import ops
from benchmarks.gpt_oss_checkpoint import write_checkpoint
from tests.integrations.gpt_oss import (
    NO_ROUTING,
    assert_within_rounding,
    generated_and_expected_logits,
    left_padded,
    load_ours,
    load_stock,
)

PROJECTIONS = 4 * NO_ROUTING.num_hidden_layers


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt-oss")
    write_checkpoint(folder, NO_ROUTING)
    return folder


@pytest.fixture
def rows(monkeypatch):
    """Of each call of the op."""
    rows, op = [], ops.fused_a_gemm

    def counted(x, *args, **kwargs):
        rows.append(len(x))
        return op(x, *args, **kwargs)

    monkeypatch.setattr(ops, "fused_a_gemm", counted)
    return rows


def test_it_takes_every_decode_step_and_only_the_head_of_a_prefill(checkpoint, rows):
    models = load_ours(checkpoint), load_stock(checkpoint)
    assert_within_rounding(*generated_and_expected_logits(*models, left_padded(20, 9), steps=3))
    assert rows == [2] * (1 + 2 * (PROJECTIONS + 1))


def test_a_size_that_it_does_not_cover_stays_with_torch(tmp_path, rows):
    write_checkpoint(tmp_path, replace(NO_ROUTING, vocab_size=300))
    assert load_ours(tmp_path)(**left_padded(16)).logits.shape == (1, 16, 300)
    assert rows == [16] * PROJECTIONS


def test_float32_and_autocast_stay_with_torch(checkpoint, rows):
    head = load_ours(checkpoint).lm_head
    x = torch.ones(1, head.in_features)
    with torch.autocast("cpu", torch.float16):
        assert head(x.bfloat16()).dtype == torch.float16
    assert head.float()(x).dtype == torch.float32
    assert rows == []


def test_an_unfrozen_head_gets_its_gradient(checkpoint):
    model = load_ours(checkpoint)
    model.lm_head.requires_grad_(True)
    model(**left_padded(4)).logits.sum().backward()
    assert model.lm_head.weight.grad.any()


def test_a_compiled_layer_calls_the_op_in_one_graph(checkpoint):
    layer, graphs = load_ours(checkpoint).model.layers[0].self_attn.q_proj, []
    x = torch.randn(2, 1, layer.in_features).bfloat16()
    compiled = torch.compile(layer, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    torch.testing.assert_close(compiled(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    assert "fused_a_gemm" in graphs[0].code
