"""Logits on the CPU, where the reference back end serves, against stock transformers."""

import pytest
import torch
from transformers import CompileConfig, DynamicCache, StaticCache
from transformers.masking_utils import create_causal_mask

from archwheel.errors import InputError
from archwheel.integrations.transformers import static_cache
from benchmarks.gpt_oss_checkpoint import TINY
from tests.integrations.gpt_oss import (
    generated_and_expected_logits,
    left_padded,
    load_ours,
    load_stock,
    token_errors,
)

WINDOW = TINY.sliding_window


@pytest.fixture(scope="module")
def ours(checkpoint):
    return load_ours(checkpoint, dtype=torch.float32)


@pytest.fixture(scope="module")
def stock(checkpoint):
    return load_stock(checkpoint).requires_grad_(False)


def assert_match(logits, expected):
    assert token_errors(logits, expected).max() < 1e-4


def batch_of(*rows):
    mask = torch.tensor([[int(flag) for flag in row] for row in rows])
    tokens = torch.randint(1, 256, mask.shape, generator=torch.Generator().manual_seed(0))
    return tokens, mask


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_plain_call_matches_stock(ours, stock, use_cache):
    tokens = left_padded(3 * WINDOW, 3 * WINDOW)["input_ids"]
    assert_match(ours(tokens, use_cache=use_cache).logits, stock(tokens).logits)


@pytest.mark.parametrize("part", ["sinks", "gate_up_proj_bias", "down_proj_bias", "down_proj"])
def test_the_checkpoint_would_show_a_part_that_is_ignored(checkpoint, stock, part):
    without = load_stock(checkpoint).requires_grad_(False)
    for name, parameter in without.named_parameters():
        if name.endswith(part):
            parameter.fill_(-1e4 if part == "sinks" else 0)
    tokens = left_padded(3 * WINDOW)["input_ids"]
    assert token_errors(without(tokens).logits, stock(tokens).logits).median() > 0.05


def test_the_checkpoints_own_dtype_is_as_close_to_float32_as_stock_is(checkpoint, stock):
    model = load_ours(checkpoint)
    tokens = left_padded(64)["input_ids"]
    logits, exact = model(tokens).logits, stock(tokens).logits
    stock_logits = load_stock(checkpoint).requires_grad_(False).bfloat16()(tokens).logits
    assert logits.dtype == torch.bfloat16
    assert token_errors(logits, exact).median() <= 1.2 * token_errors(stock_logits, exact).median()


@pytest.mark.parametrize("use_cache", [True, False])
def test_padding_on_either_side_matches_stock(ours, stock, use_cache):
    tokens, mask = batch_of(
        "111111111111", "000111111111", "111110000000", "001111111110", "000000000000"
    )
    logits = ours(tokens, mask, use_cache=use_cache).logits
    assert_match(logits[mask == 1], stock(tokens, mask).logits[mask == 1])
    assert logits.isfinite().all()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    "lengths", [(1,), (3,), (5, 1, 3), (WINDOW, 2), (3 * WINDOW, 1, WINDOW + 1)], ids=str
)
def test_generate_matches_stock_past_the_window(ours, stock, cache, lengths):
    prompt = left_padded(*lengths)
    assert_match(
        *generated_and_expected_logits(ours, stock, prompt, WINDOW + 3, cache_implementation=cache)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"use_cache": False},
        {"prefill_chunk_size": 5},
        {"prefill_chunk_size": 5, "cache_implementation": "static"},
    ],
    ids=str,
)
def test_other_ways_to_generate_match_stock(ours, stock, options):
    prompt = left_padded(2 * WINDOW, 2, WINDOW + 1)
    assert_match(*generated_and_expected_logits(ours, stock, prompt, 3, **options))


def test_a_cache_that_keeps_every_token_still_has_the_window(ours, stock):
    prompt = left_padded(2 * WINDOW, 3)
    assert_match(
        *generated_and_expected_logits(ours, stock, prompt, WINDOW, past_key_values=DynamicCache())
    )


def test_beam_search_finds_what_stock_finds(ours, stock):
    options = {**left_padded(WINDOW + 2, 3), "num_beams": 3, "max_new_tokens": 5}
    assert torch.equal(ours.generate(**options), stock.generate(**options))


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_single_steps_match_stock_with_padding_anywhere_or_no_mask(ours, stock, kind, masked):
    tokens, mask = batch_of("111000111111111", "001111011011111")
    cache = DynamicCache(config=ours.config) if kind == "dynamic" else StaticCache(ours.config, 32)
    steps = [
        ours(tokens[:, [end]], mask[:, : end + 1] if masked else None, past_key_values=cache).logits
        for end in range(tokens.shape[1])
    ]
    expected = stock(tokens, mask if masked else None).logits
    assert_match(torch.cat(steps, dim=1)[mask == 1], expected[mask == 1])


def compiled_by(backend):
    torch.compiler.reset()
    config = CompileConfig(fullgraph=True, backend=backend, mode=None)
    config._compile_all_devices = True
    return config


def test_generate_compiles_with_transformers_static_cache(ours, stock):
    options = {"cache_implementation": "static", "compile_config": compiled_by("eager")}
    prompt = left_padded(WINDOW + 2, 3)
    assert_match(*generated_and_expected_logits(ours, stock, prompt, 4, **options))


def test_static_cache_gives_one_graph_of_tensors_alone(ours, stock):
    """An integer among a graph's inputs would mean a new CUDA graph for each of its values."""
    graph_inputs = []

    def record(graph, inputs):
        graph_inputs.append(inputs)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    options = {"past_key_values": static_cache(ours, 32), "compile_config": compiled_by(record)}
    prompt = left_padded(WINDOW - 2, 3)
    assert_match(*generated_and_expected_logits(ours, stock, prompt, WINDOW, **options))
    [inputs] = graph_inputs
    assert all(map(torch.is_tensor, inputs))


def test_a_compiled_prefill_matches_stock_and_still_refuses_gaps(ours, stock):
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    tokens, mask = batch_of("111111111111", "000111111111")
    logits = compiled(tokens, mask, use_cache=False).logits
    assert_match(logits[mask == 1], stock(tokens, mask).logits[mask == 1])
    mask[0, 4] = 0
    with pytest.raises(RuntimeError, match="padding between real tokens"):
        compiled(tokens, mask, use_cache=False)


def test_router_logits_are_recorded(ours, stock):
    tokens = left_padded(5)["input_ids"]
    recorded = (model(tokens, output_router_logits=True).router_logits for model in (ours, stock))
    torch.testing.assert_close(*recorded, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attention_mask": torch.tensor([[1, 0, 1, 1]])}, "padding between real tokens"),
        ({"attention_mask": torch.zeros(1, 1, 4, 4)}, "4-D mask"),
        ({"attention_mask": torch.ones(1, 4, 4)}, r"must be \[batch, tokens\]"),
        ({"output_attentions": True}, "output_attentions"),
        ({"is_causal": False}, "is causal"),
        ({"cu_seq_lens_q": torch.tensor([0, 2, 4])}, "packed sequences"),
    ],
)
def test_what_the_attention_cannot_do_is_refused_with_the_fix(ours, options, cause):
    with pytest.raises(InputError, match=f'{cause}.*attn_implementation="eager"'):
        ours(torch.tensor([[1, 2, 3, 4]]), **options)


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ({"position_ids": torch.tensor([[0, 1, 0, 1]])}, "packed sequences"),
        ({"block_sequence_ids": torch.tensor([[-1, 0, 0, -1]])}, "bidirectional blocks"),
        ({"and_mask_function": lambda row, head, query, key: key != 0}, "custom mask function"),
    ],
)
def test_a_mask_with_an_overlay_is_refused(ours, overlay, cause):
    with pytest.raises(InputError, match=cause):
        create_causal_mask(ours.config, torch.zeros(1, 4, 1), None, None, **overlay)


def test_a_mask_for_other_tokens_is_refused(ours):
    with pytest.raises(InputError, match="describes 6 keys, but the layer has 4"):
        ours(torch.tensor([[1, 2, 3, 4]]), torch.ones(1, 6), use_cache=False)


def test_the_suggested_fix_serves_a_refused_mask(checkpoint, stock):
    model = load_ours(checkpoint, dtype=torch.float32, attn_implementation="eager")
    tokens, mask = batch_of("1011")
    assert_match(model(tokens, mask).logits, stock(tokens, mask).logits)


def test_training_is_refused(checkpoint):
    tokens = torch.tensor([[1, 2, 3]])
    with pytest.raises(InputError, match="no backward pass"):
        load_ours(checkpoint).requires_grad_(True)(tokens, labels=tokens)
    with pytest.raises(InputError, match="dropout"):
        load_ours(checkpoint, attention_dropout=0.1).train()(tokens)
