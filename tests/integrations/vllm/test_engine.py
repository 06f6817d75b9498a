"""The whole engine on the CPU: front end, scheduler, and a process for each rank."""

from dataclasses import replace

from benchmarks.gpt_oss_checkpoint import write_checkpoint
from tests.integrations.gpt_oss import NO_ROUTING, assert_within_rounding
from tests.integrations.vllm.engine import (
    N_GRAM_DRAFTS,
    accepted_drafts,
    assert_served_by_the_plugin,
    engine_and_expected_logits,
)


def test_two_ranks_generate_what_stock_transformers_does(tmp_path):
    write_checkpoint(tmp_path / "model", replace(NO_ROUTING, sliding_window=24))
    logits, expected, log = engine_and_expected_logits(
        tmp_path / "model",
        tmp_path,
        lengths=(3, 70, 20),
        steps=8,
        tensor_parallel_size=2,
        block_size=16,
        max_model_len=128,
        max_num_batched_tokens=32,  # so that chunks of prefill share batches with decodes
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
    )
    assert_served_by_the_plugin(log, ranks=2)
    assert_within_rounding(logits, expected)


def test_an_fp8_cache_with_n_gram_drafts_generates_what_stock_does_on_such_a_cache(tmp_path):
    write_checkpoint(tmp_path / "model", replace(NO_ROUTING, sliding_window=24))
    logits, expected, log = engine_and_expected_logits(
        tmp_path / "model",
        tmp_path,
        lengths=(3, 40),
        steps=12,
        kv_cache_dtype="fp8",
        block_size=16,
        max_model_len=128,
        max_num_batched_tokens=32,
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
        **N_GRAM_DRAFTS,
    )
    assert accepted_drafts(log) > 0
    assert_within_rounding(logits, expected, float8_cache=True)
