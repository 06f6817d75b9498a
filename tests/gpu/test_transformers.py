"""A small random gpt-oss on the CUDA kernels, against stock transformers in float32."""

import pytest
import torch

transformers = pytest.importorskip("transformers", minversion="5.17")

from archwheel.integrations.transformers import static_cache  # noqa: E402
from benchmarks.gpt_oss_checkpoint import write_checkpoint  # noqa: E402
from tests.integrations.gpt_oss import (  # noqa: E402
    NO_ROUTING,
    assert_within_rounding,
    generated_and_expected_logits,
    left_padded,
    load_ours,
    load_stock,
)

PROMPTS = [(120,), (300, 1, 125)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt-oss")
    write_checkpoint(folder, NO_ROUTING)
    return folder


@pytest.fixture(scope="module")
def stock(checkpoint):
    return load_stock(checkpoint).requires_grad_(False)


@pytest.fixture
def ours(checkpoint):
    torch.compiler.reset()
    return load_ours(checkpoint, device_map="cuda")


@pytest.mark.parametrize("lengths", PROMPTS, ids=str)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_matches_stock_past_the_window(ours, stock, lengths, cache):
    prompt = left_padded(*lengths, device="cuda")
    options = {"cache_implementation": cache, "disable_compile": True}
    assert_within_rounding(*generated_and_expected_logits(ours, stock, prompt, 16, **options))


def test_a_model_loaded_on_the_cpu_can_be_moved(checkpoint, stock):
    tokens = left_padded(150)["input_ids"]
    assert_within_rounding(
        load_ours(checkpoint).cuda()(tokens.cuda()).logits.cpu(), stock(tokens).logits
    )


@pytest.mark.parametrize("cache", ["archwheel's", "transformers'"])
def test_generate_compiles_into_cuda_graphs(ours, stock, cache):
    options = {"compile_config": transformers.CompileConfig(fullgraph=True)}
    if cache == "archwheel's":
        options["past_key_values"] = static_cache(ours, 512)
    else:
        options["cache_implementation"] = "static"
    counters = torch._dynamo.utils.counters
    counters.clear()
    prompt = left_padded(*PROMPTS[1], device="cuda")
    assert_within_rounding(*generated_and_expected_logits(ours, stock, prompt, 8, **options))
    assert counters["stats"]["unique_graphs"] > 0
    assert counters["inductor"]["cudagraph_skips"] == 0


def test_a_decode_step_and_its_masks_replay_from_one_captured_graph(ours, stock):
    """Capture fails on any host sync."""
    text = left_padded(140, 30, device="cuda")
    tokens, mask, first = text["input_ids"], text["attention_mask"], 124
    cache = static_cache(ours, tokens.shape[1])
    ours(tokens[:, :first], mask, past_key_values=cache)
    steps = [ours(tokens[:, [first]], mask, past_key_values=cache).logits]

    token = torch.zeros_like(tokens[:, :1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = ours(token, mask, past_key_values=cache).logits
    for position in range(first + 1, tokens.shape[1]):
        token.copy_(tokens[:, position, None])
        graph.replay()
        steps.append(logits.clone())
    assert_within_rounding(
        torch.cat(steps, 1).cpu(), stock(tokens.cpu(), mask.cpu()).logits[:, first:]
    )


def test_a_decode_step_with_a_dynamic_cache_never_waits_for_the_gpu(ours):
    text = left_padded(140, 30, device="cuda")
    tokens, mask = text["input_ids"], text["attention_mask"]
    cache = transformers.DynamicCache(config=ours.config)
    ours(tokens[:, :-1], mask[:, :-1], past_key_values=cache)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = ours(tokens[:, -1:], mask, past_key_values=cache).logits
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_within_rounding(logits, ours(tokens, mask).logits[:, -1:].float())
