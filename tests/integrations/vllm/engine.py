"""A live vLLM engine in a process of its own, and what stock transformers expects of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[3]
PLUGIN_ON_AND_OFFLINE = {
    "ARCHWHEEL_VLLM": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


def engine_and_expected_logits(checkpoint, folder, lengths, steps, *, env=None, **options):
    """Also returns the engine's log. `options` go to `vllm.LLM`."""
    prompts = random_prompts(lengths)
    job = {"options": {"model": str(checkpoint), **options}, "prompts": prompts, "steps": steps}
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
    expected = stock_logits(checkpoint, prompts, [output["tokens"] for output in outputs])
    return logits, expected, engine.stdout


def random_prompts(lengths):
    from tests.integrations.gpt_oss import left_padded

    return [left_padded(length)["input_ids"][0].tolist() for length in lengths]


def stock_logits(checkpoint, prompts, completions):
    """Those from which each token of the completions was chosen."""
    from tests.integrations.gpt_oss import load_stock

    stock = load_stock(checkpoint).requires_grad_(False)
    return torch.stack(
        [
            stock(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
            for prompt, tokens in zip(prompts, completions, strict=True)
        ]
    )


def generate(options, prompts, steps):
    from vllm import LLM, SamplingParams

    llm = LLM(
        skip_tokenizer_init=True,
        max_logprobs=-1,
        logprobs_mode="raw_logits",
        max_num_seqs=4,
        kv_cache_memory_bytes=32 << 20,
        **options,
    )
    greedy = SamplingParams(temperature=0, max_tokens=steps, logprobs=-1, detokenize=False)
    requests = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], greedy)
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
