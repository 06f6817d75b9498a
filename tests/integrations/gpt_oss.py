"""A random gpt-oss on archwheel beside the same one on stock transformers, on any device."""

from dataclasses import replace

import torch
from transformers import AutoModelForCausalLM, Mxfp4Config

from archwheel.integrations.transformers import disable, enable
from benchmarks.gpt_oss_checkpoint import TINY

# For bfloat16. Every token takes every expert, so that rounding cannot change a token's route.
NO_ROUTING = replace(TINY, num_local_experts=4, num_attention_heads=16, sliding_window=128)


def load_ours(folder, **options):
    enable()
    try:
        return AutoModelForCausalLM.from_pretrained(folder, use_kernels=False, **options)
    finally:
        disable()


def load_stock(folder):
    """In float32 on the CPU: the yardstick."""
    return AutoModelForCausalLM.from_pretrained(
        folder,
        quantization_config=Mxfp4Config(dequantize=True),
        attn_implementation="eager",
        use_kernels=False,
        experts_implementation="eager",
    ).float()


def left_padded(*lengths, device="cpu"):
    generator = torch.Generator().manual_seed(sum(lengths))
    width = max(lengths)
    mask = (torch.arange(width) >= width - torch.tensor(lengths)[:, None]).long()
    tokens = torch.randint(1, 256, mask.shape, generator=generator) * mask
    return {"input_ids": tokens.to(device), "attention_mask": mask.to(device)}


def generated_and_expected_logits(ours, stock, prompt, steps, **options):
    """Stock reads the generated tokens in one pass, so a near tie cannot split the two."""
    result = ours.generate(
        **prompt,
        max_new_tokens=steps,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    mask = torch.nn.functional.pad(prompt["attention_mask"].cpu(), (0, steps - 1), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    with torch.no_grad():
        expected = stock(result.sequences[:, :-1].cpu(), mask, position_ids=positions).logits
    return torch.stack(result.logits, dim=1).cpu(), expected[:, -steps:]


def token_errors(logits, expected):
    return (logits.float() - expected).norm(dim=-1) / expected.norm(dim=-1)


def assert_within_rounding(logits, expected, *, float8_cache=False):
    """Each op is within 1e-2; two layers of bfloat16 around them add their own rounding.

    That rounding also tips about one cached number in twenty to the next e4m3, which adds 2e-2.
    """
    worst = token_errors(logits, expected).max()
    print(f"the worst token's logits are {worst:.2%} from stock's")
    assert worst < (4e-2 if float8_cache else 2.5e-2)
