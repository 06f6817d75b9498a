"""A live vLLM engine on the CUDA kernels, against stock transformers. Needs vLLM installed."""

from importlib.util import find_spec

import pytest

if find_spec("vllm") is None:
    pytest.skip("needs vLLM", allow_module_level=True)

from benchmarks.gpt_oss_checkpoint import write_checkpoint
from tests.integrations.gpt_oss import NO_ROUTING, assert_within_rounding
from tests.integrations.vllm.engine import (
    N_GRAM_DRAFTS,
    accepted_drafts,
    assert_served_by_the_plugin,
    engine_and_expected_logits,
)

SIZES = {
    "prefill_cudagraph_capture_token_sizes": [16, 256],
    "decode_cudagraph_capture_request_sizes": [1, 4],
}
MODES = {
    "eager": {"enforce_eager": True},
    "graphs": {"compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", **SIZES}},
    "piecewise": {"compilation_config": {"backend": "eager", **SIZES}},
    "compiled": {"compilation_config": SIZES},
}


@pytest.mark.parametrize(
    ("mode", "layout", "page_size"),
    [
        ("eager", "LBNHC", 16),
        ("compiled", "LBNHC", 16),
        ("piecewise", "LBNHC", 64),
        ("graphs", "LBNHC", 16),
        ("graphs", "LBHNC", 64),
        ("graphs", "BLHNC", 16),
        ("graphs", "BLNHC", 64),
        ("graphs", "LHBNC", 16),
        ("graphs", "BHLNC", 64),
    ],
)
def test_the_engine_generates_what_stock_transformers_does(tmp_path, mode, layout, page_size):
    check_engine(tmp_path, mode, layout, block_size=page_size)


@pytest.mark.parametrize(("mode", "layout"), [("compiled", "LBNHC"), ("graphs", "LBHNC")])
def test_an_fp8_cache_gives_what_stock_does_on_such_a_cache(tmp_path, mode, layout):
    check_engine(tmp_path, mode, layout, kv_cache_dtype="fp8")


@pytest.mark.parametrize("cache", ["auto", "fp8"])
def test_n_gram_drafts_are_verified_in_graphs(tmp_path, cache):
    log = check_engine(tmp_path, "compiled", "LBNHC", kv_cache_dtype=cache, **N_GRAM_DRAFTS)
    assert accepted_drafts(log) > 0


def check_engine(folder, mode, layout, **options):
    write_checkpoint(folder / "model", NO_ROUTING)
    logits, expected, log = engine_and_expected_logits(
        folder / "model",
        folder,
        lengths=(3, 700, 120),  # three requests, so the graph for four is padded
        steps=16,
        env={"VLLM_KV_CACHE_LAYOUT": layout, "ARCHWHEEL_STRICT": "1"},
        max_model_len=2048,
        max_num_batched_tokens=256,
        gpu_memory_utilization=0.01,
        kernel_config={"enable_jit_warmup": False},
        **MODES[mode],
        **options,
    )
    assert_served_by_the_plugin(log)
    assert layout in log
    assert ("Graph capturing finished" in log) == (mode != "eager")
    assert_within_rounding(logits, expected, float8_cache=options.get("kv_cache_dtype") == "fp8")
    return log
