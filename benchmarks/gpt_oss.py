"""gpt-oss-20b's dimensions with random weights: transformers on archwheel beside stock.

    python -m benchmarks.gpt_oss [--folder /dev/shm] [--json FILE]

Each side is a process. They load and compile at the same time, and take turns to be timed.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Barrier, BrokenBarrierError, Lock
from typing import Any

import torch

from archwheel.integrations.transformers import enable, static_cache
from benchmarks.gpt_oss_checkpoint import TINY, Dimensions, write_checkpoint

SIDES = ("archwheel", "stock")
# Both sides round to bfloat16, so each is judged by its distance from float32.
WORST_ERROR_RATIO = 1.5


@dataclass(frozen=True)
class Setting:
    name: str
    batch: int
    compiled: bool


SETTINGS = (
    Setting("dynamic cache, batch 1", batch=1, compiled=False),
    Setting("dynamic cache, padded batch 8", batch=8, compiled=False),
    Setting("static cache, compiled, batch 1", batch=1, compiled=True),
)


@dataclass(frozen=True)
class Job:
    checkpoint: Path
    device: str
    vocab_size: int
    prompt_tokens: int
    new_tokens: int
    repeats: int
    everyone_ready: Barrier
    turn: Lock

    @property
    def text(self) -> torch.Tensor:
        """The prompt and what follows it; the same for every side and setting."""
        shape = (1, self.prompt_tokens + self.new_tokens)
        generator = torch.Generator().manual_seed(0)
        return torch.randint(1, self.vocab_size, shape, generator=generator).to(self.device)

    @property
    def exact_logits(self) -> Path:
        return self.checkpoint / "float32-logits.pt"


@dataclass(frozen=True)
class Result:
    side: str
    setting: str
    prefill_ms: float
    decode_tokens_per_s: float
    peak_gb: float
    loading_peak_gb: float
    logit_error: float
    same_top_token: float


def run_side(side: str, job: Job) -> list[Result]:
    try:
        return _run_side(side, job)
    except BaseException:
        job.everyone_ready.abort()
        raise


def _run_side(side: str, job: Job) -> list[Result]:
    from transformers import GptOssForCausalLM, Mxfp4Config

    options: dict[str, Any] = {}
    if side == "archwheel":
        enable()
    else:
        options = {"quantization_config": Mxfp4Config(dequantize=True)}
        options["attn_implementation"] = "eager"
    with job.turn:  # held while the checkpoint is written
        _note(f"{side} is loading")
    model = GptOssForCausalLM.from_pretrained(job.checkpoint, device_map=job.device, **options)
    loading_peak = _take_peak_gb(job)
    _note(f"{side} is loaded")
    if side == "stock":
        torch.save(_float32_logits(model, job), job.exact_logits)

    results = []
    for setting in SETTINGS:
        generate = _generator(model, setting, job)
        logits = _logits_along_text(generate, job)
        _note(f"{side} is warm: {setting.name}")
        job.everyone_ready.wait()
        with job.turn:
            _take_peak_gb(job)
            prefill = _median_seconds(job, generate, max_new_tokens=1)
            whole = _median_seconds(job, generate, max_new_tokens=job.new_tokens + 1)
            peak = _take_peak_gb(job)
        exact = torch.load(job.exact_logits)
        result = Result(
            side=side,
            setting=setting.name,
            prefill_ms=1e3 * prefill,
            decode_tokens_per_s=setting.batch * job.new_tokens / (whole - prefill),
            peak_gb=peak,
            loading_peak_gb=loading_peak,
            logit_error=float(((logits - exact).norm(dim=-1) / exact.norm(dim=-1)).median()),
            same_top_token=float((logits.argmax(-1) == exact.argmax(-1)).float().mean()),
        )
        _note(str(result))
        results.append(result)
        job.everyone_ready.wait()
    return results


def _generator(model: Any, setting: Setting, job: Job) -> Callable[..., Any]:
    """Row 0 is the whole prompt; later rows are ever shorter, and padded on the left."""
    padding = torch.arange(setting.batch)[:, None] * job.prompt_tokens // (2 * setting.batch)
    mask = (torch.arange(job.prompt_tokens) >= padding).long().to(job.device)
    prompt = job.text[:, : job.prompt_tokens] * mask
    cache = static_cache(model, job.text.shape[1] + 1) if setting.compiled else None

    def generate(**options: Any) -> Any:
        if cache is not None:
            cache.reset()
            options["past_key_values"] = cache
        return model.generate(prompt, attention_mask=mask, do_sample=False, **options)

    return generate


def _logits_along_text(generate: Callable[..., Any], job: Job) -> torch.Tensor:
    """Row 0's logits at each step of a generation that is made to follow the text."""
    text = job.text[0]

    def follow_text(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.full_like(scores, -torch.inf).index_fill_(1, text[tokens.shape[1]], 0)

    steps = generate(
        max_new_tokens=job.new_tokens,
        logits_processor=[follow_text],
        output_logits=True,
        return_dict_in_generate=True,
    ).logits
    return torch.stack([step[0] for step in steps]).cpu()


@torch.no_grad()
def _float32_logits(stock: Any, job: Job) -> torch.Tensor:
    """Stock's own modules, widened one at a time, because the whole would not fit."""
    hooks = []
    for module in (*stock.model.layers, stock.lm_head):
        hooks.append(module.register_forward_pre_hook(lambda m, _: _cast(m, torch.float32)))
        hooks.append(module.register_forward_hook(lambda m, *_: _cast(m, torch.bfloat16)))
    experts = stock.get_experts_implementation()
    stock.set_experts_implementation("eager")
    embedded = stock.get_input_embeddings()(job.text[:, :-1]).float()
    logits = stock(inputs_embeds=embedded, use_cache=False, logits_to_keep=job.new_tokens).logits
    stock.set_experts_implementation(experts)
    for hook in hooks:
        hook.remove()
    return torch.as_tensor(logits[0]).cpu()


def _cast(module: torch.nn.Module, dtype: torch.dtype) -> None:
    module.to(dtype)


def _median_seconds(job: Job, generate: Callable[..., Any], **options: Any) -> float:
    seconds = []
    for _ in range(job.repeats):
        start = time.perf_counter()
        generate(**options).cpu()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _take_peak_gb(job: Job) -> float:
    """The most that torch had allocated since the last call."""
    if job.device == "cpu":
        return float("nan")
    peak = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak


def _note(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


def measure(arguments: argparse.Namespace) -> list[tuple[Result, Result]]:
    size = TINY if arguments.tiny else Dimensions()
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        spawn.Manager() as manager,
        ProcessPoolExecutor(len(SIDES), mp_context=spawn) as pool,
    ):
        job = Job(
            Path(folder),
            arguments.device,
            size.vocab_size,
            arguments.prompt_tokens,
            arguments.new_tokens,
            arguments.repeats,
            manager.Barrier(len(SIDES)),
            manager.Lock(),
        )
        with job.turn:
            sides = [pool.submit(run_side, side, job) for side in SIDES]
            write_checkpoint(job.checkpoint, size, job.device)
            _take_peak_gb(job)
            _note("the checkpoint is written")
        # The side that failed first has the cause; the other only found the barrier broken.
        for side in sides:
            if (error := side.exception()) and not isinstance(error, BrokenBarrierError):
                raise error
        return list(zip(*(side.result() for side in sides), strict=True))


def table(pairs: list[tuple[Result, Result]]) -> str:
    lines = ["| Setting | Measure | archwheel | stock | ratio |", "|---|---|---|---|---|"]
    measures = {
        "decode, tokens/s": "decode_tokens_per_s",
        "prefill, ms": "prefill_ms",
        "peak memory, GB": "peak_gb",
        "logit error against float32": "logit_error",
        "same top token as float32": "same_top_token",
    }
    rows = [("loading", "peak memory, GB", "loading_peak_gb", pairs[0])]
    rows += [(pair[0].setting, *measure, pair) for pair in pairs for measure in measures.items()]
    for setting, label, field, pair in rows:
        ours, stock = (getattr(result, field) for result in pair)
        lines.append(f"| {setting} | {label} | {ours:.4g} | {stock:.4g} | {ours / stock:.2f} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="where the 14 GB checkpoint is put for the run")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--prompt-tokens", type=int, default=1024)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="a toy model, to try the script")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.exit(3, "This needs a GPU with 70 GB. To try the script: --tiny --device cpu\n")
    os.environ["ARCHWHEEL_STRICT"] = "1"  # a fallback must not be timed under our name
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

    pairs = measure(arguments)
    card = torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU"
    print(f"{card}, torch {torch.__version__}, random weights\n\n{table(pairs)}")
    if arguments.json:
        results = [asdict(result) for pair in pairs for result in pair]
        arguments.json.write_text(json.dumps({"schema": 1, "card": card, "results": results}))
    if not all(ours.logit_error <= WORST_ERROR_RATIO * stock.logit_error for ours, stock in pairs):
        print("archwheel's logits are further from float32 than stock's.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
