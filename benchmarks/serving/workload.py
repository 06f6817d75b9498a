"""What every side is asked. All of it is seeded."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.gpt_oss_checkpoint import TINY, Dimensions

_WARM_UP_SPACING = 512


class Batch(NamedTuple):
    requests: int
    prompt_tokens: int

    def __str__(self) -> str:
        return f"{self.requests} x {self.prompt_tokens:,}"


class Arrival(NamedTuple):
    second: float
    prompt: list[int]
    new_tokens: int


@dataclass(frozen=True)
class Workload:
    size: Dimensions
    batches: tuple[Batch, ...]
    new_tokens: int
    # For the comparison of logits, on the first batch's prompts, and for each batch's profile.
    inspected_steps: int
    # By then, the last request of any batch has arrived and ended its prefill.
    settling_steps: int
    stream_requests: int
    stream_requests_per_s: float
    stream_prompt_tokens: tuple[int, int]
    stream_new_tokens: tuple[int, int]
    # vLLM's default for `--max-num-batched-tokens` on an H100.
    largest_step: int
    # What it takes for the servers to share one card. All else is vLLM's default.
    options: tuple[str, ...]
    # A short prefill varies most, so it is repeated until this many tokens are timed.
    least_prefill_tokens: int = 0

    @property
    def profiled_steps(self) -> range:
        return range(self.settling_steps, self.settling_steps + self.inspected_steps)

    def prompts(self, batch: Batch) -> list[list[int]]:
        draw = random.Random(str(batch))
        return [self._tokens(draw, batch.prompt_tokens) for _ in range(batch.requests)]

    def step_sizes(self) -> list[int]:
        """A sample, with and without the multiples of 16 that Triton compiles apart."""
        ends = range(self.largest_step, 1, -_WARM_UP_SPACING)
        return [end - less for end in ends for less in (0, 1)]

    def stream(self) -> list[Arrival]:
        """Poisson arrivals, with log-uniform lengths."""
        draw, second, arrivals = random.Random(0), 0.0, []
        for _ in range(self.stream_requests):
            prompt = self._tokens(draw, _log_uniform(draw, *self.stream_prompt_tokens))
            arrivals.append(Arrival(second, prompt, _log_uniform(draw, *self.stream_new_tokens)))
            second += draw.expovariate(self.stream_requests_per_s)
        return arrivals

    def _tokens(self, draw: random.Random, count: int) -> list[int]:
        return draw.choices(range(1, self.size.vocab_size), k=count)


def _log_uniform(draw: random.Random, least: int, most: int) -> int:
    return round(math.exp(draw.uniform(math.log(least), math.log(most))))


FULL = Workload(
    size=Dimensions(),
    batches=(Batch(1, 1024), Batch(1, 16384), Batch(8, 1024), Batch(64, 1024)),
    new_tokens=256,
    inspected_steps=64,
    settling_steps=64,
    stream_requests=100,
    stream_requests_per_s=16,
    stream_prompt_tokens=(64, 8192),
    stream_new_tokens=(16, 256),
    largest_step=8192,
    options=("--kv-cache-memory-bytes=4G", "--max-num-seqs=128"),
    least_prefill_tokens=16384,
)
TOY = Workload(
    size=TINY,
    batches=(Batch(1, 12), Batch(2, 8)),
    new_tokens=4,
    inspected_steps=8,
    settling_steps=4,
    stream_requests=3,
    stream_requests_per_s=4,
    stream_prompt_tokens=(2, 16),
    stream_new_tokens=(2, 4),
    largest_step=32,
    options=("--kv-cache-memory-bytes=32M", "--max-num-seqs=4", "--max-model-len=128"),
)
