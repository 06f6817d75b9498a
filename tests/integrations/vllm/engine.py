"""A live vLLM engine in a process of its own, and what stock transformers expects of it."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import torch
from packaging.version import Version

from benchmarks.serving.server import OFFLINE

ROOT = Path(__file__).parents[3]
PLUGIN_ON_AND_OFFLINE = {"ARCHWHEEL_VLLM": "1", **OFFLINE}
# With so few tokens to choose from, the text repeats itself, and some drafts are right.
N_GRAM_DRAFTS = {
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1},
    "sampling": {"allowed_token_ids": [5, 6]},
}


def engine_and_expected_logits(
    checkpoint, folder, lengths, steps, *, env=None, sampling=None, **options
):
    """Also returns the engine's log. `options` go to `vllm.LLM`."""
    prompts = random_prompts(lengths)
    job = {
        "options": {"model": str(checkpoint), **options},
        "prompts": prompts,
        "sampling": {"max_tokens": steps, **(sampling or {})},
    }
    result = folder / "result.json"
    engine = subprocess.run(
        [sys.executable, "-m", __name__, json.dumps(job), result],
        cwd=ROOT,
        env={"VLLM_CACHE_ROOT": str(folder), **os.environ, **PLUGIN_ON_AND_OFFLINE, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    print(engine.stdout)
    assert engine.returncode == 0

    outputs = json.loads(result.read_text())
    logits = torch.tensor([output["logits"] for output in outputs])
    completions = [output["tokens"] for output in outputs]
    is_float8 = options.get("kv_cache_dtype") == "fp8"
    expected = stock_logits(checkpoint, prompts, completions, float8_cache=is_float8)
    return logits, expected, engine.stdout


def assert_served_by_the_plugin(log, ranks=1):
    assert "archwheel serves gpt-oss's attention and experts" in log
    projections = 5 if ranks == 1 else 7  # one rank's norms take its two routers
    assert f"fused-A takes {projections} of {projections} projections" in log
    if Version(version("vllm")) >= Version("0.35"):  # the first to list each layer's back end
        assert "CUSTOM" in log and "ArchwheelMoEMethod" in log


def accepted_drafts(log):
    return int(re.search(r"accepted (\d+) draft tokens", log)[1])


def random_prompts(lengths):
    from tests.integrations.gpt_oss import left_padded

    return [left_padded(length)["input_ids"][0].tolist() for length in lengths]


def stock_logits(checkpoint, prompts, completions, *, float8_cache=False):
    """Those from which each token of the completions was chosen."""
    from transformers import DynamicCache

    from tests.integrations.gpt_oss import load_stock

    class Float8Cache(DynamicCache):
        def update(self, keys, values, *args, **kwargs):
            rounded = (each.bfloat16().to(torch.float8_e4m3fn).float() for each in (keys, values))
            return super().update(*rounded, *args, **kwargs)

    def logits(tokens):
        cache = Float8Cache() if float8_cache else None
        return stock(torch.tensor([tokens]), past_key_values=cache).logits[0]

    stock = load_stock(checkpoint).requires_grad_(False)
    return torch.stack(
        [
            logits(prompt + tokens[:-1])[-len(tokens) :]
            for prompt, tokens in zip(prompts, completions, strict=True)
        ]
    )


def generate(options, prompts, sampling):
    from vllm import LLM, SamplingParams

    llm = LLM(
        skip_tokenizer_init=True,
        max_logprobs=-1,
        logprobs_mode="raw_logits",
        max_num_seqs=4,
        disable_log_stats=False,
        kv_cache_memory_bytes=32 << 20,
        **options,
    )
    greedy = SamplingParams(temperature=0, logprobs=-1, detokenize=False, **sampling)
    requests = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], greedy)
    for metric in llm.get_metrics():
        if metric.name == "vllm:spec_decode_num_accepted_tokens":
            print(f"accepted {metric.value} draft tokens")
    return [
        {
            "tokens": list(output.token_ids),
            "logits": [[step[token].logprob for token in sorted(step)] for step in output.logprobs],
        }
        for request in requests
        for output in request.outputs
    ]


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(generate(**json.loads(sys.argv[1]))))
