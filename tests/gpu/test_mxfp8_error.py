"""What 8-bit activations cost in accuracy. With -s, it prints the figures of docs/ops.md."""

import warnings
from dataclasses import replace

import pytest
import torch

from archwheel import ops
from archwheel.ops.activations import VARIABLE
from archwheel.selftest import cases
from tests.gpu.variants import quantising

pytestmark = pytest.mark.skipif(not quantising(), reason="needs a variant with 8-bit activations")


def test_the_error_against_float32():
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint())
    inputs = cases.moe_inputs(4096, experts)
    for factor in (1, 30, 1000):
        batch = inputs | {"x": cases.with_outliers(inputs["x"], factor)}
        exact = ops.reference.mxfp4_moe(**batch)
        results = {"16 bits": ops.mxfp4_moe(**batch)}
        for backend in (*quantising(), "reference"):
            results[backend] = ops.mxfp4_moe(**batch, activations="mxfp8", backend=backend)
        for name, result in results.items():
            error, worst = cases.relative_error(result, exact), cases.worst_row_error(result, exact)
            apart = cases.relative_error(result, results["reference"])
            print(
                f"outliers x{factor}, {name}: {error:.2%}, worst token {worst:.2%}, "
                f"{apart:.2%} from the 8-bit reference"
            )
            # e4m3 rounds by 2.7% on average, and there are two projections and a product.
            assert error < 0.07


def test_the_change_in_a_models_logits(tmp_path, monkeypatch):
    pytest.importorskip("transformers", minversion="5.17")
    from benchmarks.gpt_oss_checkpoint import write_checkpoint
    from tests.integrations.gpt_oss import NO_ROUTING, left_padded, load_ours, token_errors

    # gpt-oss-20b's depth. Every token takes every expert, so no route can change.
    size = replace(NO_ROUTING, num_hidden_layers=24, hidden_size=512, intermediate_size=512)
    write_checkpoint(tmp_path, size, "cuda")
    tokens, logits = left_padded(1024, device="cuda")["input_ids"], {}
    for name, setting, dtype in [
        ("float32", "", torch.float32),
        ("16 bits", "", torch.bfloat16),
        ("mxfp8", "mxfp8", torch.bfloat16),
    ]:
        monkeypatch.setenv(VARIABLE, setting)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            logits[name] = load_ours(tmp_path, device_map="cuda", dtype=dtype)(tokens).logits[0]
    exact, medians = logits.pop("float32"), {}
    for name, each in logits.items():
        medians[name] = token_errors(each, exact).median()
        wanted, got = exact.log_softmax(-1), each.float().log_softmax(-1)
        divergence = (wanted.exp() * (wanted - got)).sum(-1).mean()
        same = (each.argmax(-1) == exact.argmax(-1)).float().mean()
        print(f"{name}: logits {medians[name]:.2%}, KL {divergence:.1e}, same best {same:.1%}")
    assert medians["16 bits"] < medians["mxfp8"] < 0.2
