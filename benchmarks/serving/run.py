"""Starts the sides together, and has them take turns at each measurement."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event
from typing import TypeVar

import numpy as np

from benchmarks.serving import client, step_profile, stock_routing
from benchmarks.serving.report import OURS, STOCK, Report
from benchmarks.serving.server import Server
from benchmarks.serving.workload import Batch, Workload

# At gpt-oss-20b's depth, bfloat16 alone puts each side about 0.07 from float32.
WORST_LOGIT_DISTANCE = 0.2

_WARM_UP_TOKENS = 8
_TRIES = 3
_RELEASE_SECONDS = 3
_LOG_LINES = 60

T = TypeVar("T")


class Run:
    """A side that fails is reported and stopped, and the others go on."""

    def __init__(self, servers: Sequence[Server], workload: Workload, report: Report) -> None:
        self._live, self._workload, self._report = list(servers), workload, report
        self._ours_has_started = Event()
        self.failures: list[str] = []

    def start(self, patience: float, sweep_seconds: float) -> None:
        """Once ours and stock are warm, the others get `patience` seconds more."""
        pool = ThreadPoolExecutor(len(self._live))
        starts = {
            server.name: pool.submit(self._warm_up, server, sweep_seconds) for server in self._live
        }
        pool.shutdown(wait=False)
        wait([starts[OURS], starts[STOCK]])
        wait(starts.values(), patience)
        seconds = self._in_turns(lambda server: starts[server.name].result(timeout=0))
        self._report.row("First start, s", seconds, better=-1)

    def compare_logits(self) -> None:
        logits = self._in_turns(partial(client.sampled_logits, workload=self._workload))
        if STOCK not in logits:
            return
        distances = {side: client.logit_distance(logits[side], logits[STOCK]) for side in logits}
        self._report.row("Distance from stock's logits", distances)
        for side, distance in distances.items():
            if not distance <= WORST_LOGIT_DISTANCE:
                self.failures.append(f"{side}'s logits are {distance:.2f} from stock's")

    def time_batch(self, batch: Batch, repeats: int) -> None:
        prompts, new_tokens = self._workload.prompts(batch), self._workload.new_tokens

        def median_seconds(tokens: int, count: int) -> dict[str, float]:
            measure = partial(client.seconds_to_complete, prompts=prompts, new_tokens=tokens)
            rounds = [self._timed(str(batch), measure) for _ in range(count)]
            return {side: statistics.median(each[side] for each in rounds) for side in rounds[-1]}

        prefills = self._workload.least_prefill_tokens // (batch.requests * batch.prompt_tokens)
        first = median_seconds(1, max(repeats, prefills))
        whole = median_seconds(1 + new_tokens, repeats)
        decode = {side: batch.requests * new_tokens / (whole[side] - first[side]) for side in whole}
        prefill = {side: batch.requests * batch.prompt_tokens / first[side] for side in first}
        self._report.row(f"Decode, {batch}, tokens/s", decode, better=1)
        self._report.row(f"Prefill, {batch}, tokens/s", prefill, better=1)

    def time_stream(self) -> None:
        arrivals = self._workload.stream()
        sides = self._timed("the stream", partial(client.stream_latencies, arrivals=arrivals))
        for label, seconds in (
            ("Time to first token", {side: sides[side].first_token_s for side in sides}),
            ("Time between tokens", {side: sides[side].between_tokens_s for side in sides}),
        ):
            for name, share in (("median", 0.5), ("99th percentile", 0.99)):
                times = {side: 1e3 * float(np.quantile(seconds[side], share)) for side in seconds}
                self._report.row(f"{label}, {name}, ms", times, better=-1)

    def profile(self) -> None:
        measure = partial(step_profile.kernel_microseconds, workload=self._workload)
        for index, batch in enumerate(self._workload.batches):
            # Readers of the JSON find the first batch under the plain keys.
            suffix = f", {batch}" if index else ""
            kernels = self._in_turns(partial(measure, batch=batch))
            self._report.keep(f"kernel_microseconds{suffix}", kernels)
            parts = {side: step_profile.by_part(kernels[side]) for side in kernels}
            for part in step_profile.by_part({}):
                times = {side: parts[side][part] for side in parts}
                self._report.row(f"A step's {part}{suffix}, µs", times)

    def stop(self, free_bytes: Callable[[], int]) -> None:
        """Each side's memory shows only as it is given back, since they share the card."""

        def gigabytes_freed(server: Server) -> float:
            before = free_bytes()
            server.stop()
            time.sleep(_RELEASE_SECONDS)
            return (free_bytes() - before) / 1e9

        self._report.row("GPU memory, GB", self._in_turns(gigabytes_freed))

    def _warm_up(self, server: Server, sweep_seconds: float) -> float:
        """Some kernels are compiled when their shape first comes, which must not be timed."""
        seconds = self._start_stock(server) if server.name == STOCK else self._wait_for(server)
        deadline = time.monotonic() + sweep_seconds
        for size in self._workload.step_sizes():
            if time.monotonic() < deadline:
                client.seconds_to_complete(server, self._workload.prompts(Batch(1, size)), 1)
        for batch in self._workload.batches:
            client.seconds_to_complete(server, self._workload.prompts(batch), _WARM_UP_TOKENS)
        client.stream_latencies(server, self._workload.stream())
        note(f"{server.name} is warm, after compiling {server.compilations()} more kernels")
        return seconds

    def _wait_for(self, server: Server) -> float:
        try:
            seconds = server.wait_until_ready()
        finally:
            if server.name == OURS:
                self._ours_has_started.set()
        note(f"{server.name} is up after {seconds:.0f} s")
        return seconds

    def _start_stock(self, server: Server) -> float:
        """Its start takes twice as long as ours, and the second half leaves most cores idle."""
        with ThreadPoolExecutor(1) as pool:
            start = pool.submit(self._wait_for, server)
            self._ours_has_started.wait()
            stock_routing.fill_cache(server, self._workload)
            seconds = start.result()
        stock_routing.load(server, self._workload)
        return seconds

    def _timed(self, what: str, measure: Callable[[Server], T]) -> dict[str, T]:
        """A compilation takes about a second, so a timing that holds one is taken again."""

        def without_compiling(server: Server) -> T:
            for _ in range(_TRIES):
                before, result = server.compilations(), measure(server)
                if server.compilations() == before:
                    return result
            self.failures.append(f"{server.name} kept compiling while {what} was timed")
            note(self.failures[-1])
            return result

        return self._in_turns(without_compiling)

    def _in_turns(self, measure: Callable[[Server], T]) -> dict[str, T]:
        results = {}
        for server in list(self._live):
            try:
                results[server.name] = measure(server)
            except Exception as error:
                server.stop()
                self._live.remove(server)
                self.failures.append(f"{server.name} failed: {error!r}")
                lines = server.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
                note("\n".join([f"{self.failures[-1]}. Its log ends:", *lines]))
        return results


def note(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)
