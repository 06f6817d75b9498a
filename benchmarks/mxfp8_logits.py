"""How far MXFP8 activations move a gpt-oss model's logits, in one vLLM engine with the plugin.

    python -m benchmarks.mxfp8_logits CHECKPOINT

`python -m benchmarks.gpt_oss_checkpoint` writes a random one.
"""

import argparse
import json
import os
import random
import statistics

import torch

from archwheel.ops.activations import MXFP8, VARIABLE
from archwheel.selftest.cases import relative_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=4096, help="of each prompt, drawn at random")
    parser.add_argument("--options", type=json.loads, default={}, help="JSON, for `vllm.LLM`")
    arguments = parser.parse_args()
    # The engine stays in this process, so that one copy of the weights serves both settings.
    os.environ |= {"ARCHWHEEL_VLLM": "1", VARIABLE: MXFP8, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    from vllm import LLM, SamplingParams

    from archwheel.integrations.vllm.moe import ArchwheelMoEMethod

    options = {
        "skip_tokenizer_init": True,
        "enforce_eager": True,
        "enable_prefix_caching": False,
        "max_num_seqs": 1,
        "max_model_len": arguments.tokens + 1,
        "max_num_batched_tokens": arguments.tokens + 1,
    }
    llm = LLM(arguments.checkpoint, **options | arguments.options)
    (model,) = llm.apply_model(lambda model: model)
    methods = (getattr(layer, "quant_method", None) for layer in model.modules())
    experts = [method for method in methods if isinstance(method, ArchwheelMoEMethod)]
    seen: list[torch.Tensor] = []
    model.logits_processor.register_forward_hook(lambda _, __, logits: seen.append(logits.cpu()))

    def next_logits(prompt: list[int], activations: str | None) -> torch.Tensor:
        for method in experts:
            method.activations = activations
        one_token = SamplingParams(max_tokens=1, detokenize=False)
        llm.generate({"prompt_token_ids": prompt}, one_token, use_tqdm=False)
        return seen.pop().float()

    draw, distances, divergences, agreed = random.Random(0), [], [], 0
    for _ in range(arguments.prompts):
        prompt = draw.choices(range(1, model.config.vocab_size), k=arguments.tokens)
        exact, rounded = (next_logits(prompt, activations) for activations in (None, MXFP8))
        distances.append(relative_error(rounded, exact))
        log_ratio = exact.log_softmax(-1) - rounded.log_softmax(-1)
        divergences.append(float((exact.softmax(-1) * log_ratio).sum()))
        agreed += bool(exact.argmax() == rounded.argmax())
    print(
        f"With {MXFP8}, the logits move by {statistics.median(distances):.3f} at the median and "
        f"{max(distances):.3f} at most, with a median KL divergence of "
        f"{statistics.median(divergences):.4f}. "
        f"The likeliest token stays for {agreed} of {arguments.prompts} prompts."
    )


if __name__ == "__main__":
    main()
