"""Checks and times the contenders on each case of a suite."""

import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from archwheel.selftest.cases import ERROR_BOUND, relative_error
from archwheel.selftest.timing import Replay, card_ceilings, median_times
from benchmarks.kernels import OURS
from benchmarks.kernels.case import Case, NotCovered, Suite
from benchmarks.kernels.host_time import host_times

# A peer named "-fp8" rounds its operands to e4m3 in a way of its own, which no reference follows.
_FP8_PEER_ERROR_BOUND = 0.15


def measure(
    suite: Suite, cases: Iterable[Case], names: Collection[str]
) -> Iterator[dict[str, Any]]:
    """One record per case. A contender that fails or is wrong gets a reason."""
    for case in cases:
        record = _measure_case(suite, case, [name for name in suite.contenders if name in names])
        summary = ", ".join(f"{name} {time:.1f}" for name, time in record["times_us"].items())
        print(f"{suite.name} {case.name}: {summary}", record["not_run"] or "", file=sys.stderr)
        yield record
        torch.cuda.empty_cache()


def _measure_case(suite: Suite, case: Case, names: list[str]) -> dict[str, Any]:
    references, floor_us = suite.references(case.copies[0]), card_ceilings().floor_us(case)
    replays: dict[str, Replay] = {}
    errors: dict[str, float] = {}
    settings_that_ran: dict[str, list[str]] = {}
    not_run: dict[str, str] = {}
    for name in names:
        for number, contender in enumerate(suite.settings(name)):
            try:
                replay = Replay([contender(inputs) for inputs in case.copies], floor_us)
            except NotCovered:
                continue
            except Exception as failure:
                traceback.print_exc()
                not_run[name] = f"{type(failure).__name__}: {failure}".splitlines()[0]
                continue
            error = min(relative_error(replay.result, expected) for expected in references)
            if error > (_FP8_PEER_ERROR_BOUND if name.endswith("-fp8") else ERROR_BOUND):
                not_run[name] = f"wrong result (relative error {error:.1e})"
                continue
            setting = f"{name}/{number}"
            replays[setting], errors[setting] = replay, error
            settings_that_ran.setdefault(name, []).append(setting)

    times = median_times(replays)
    fastest = {name: min(ran, key=times.__getitem__) for name, ran in settings_that_ran.items()}
    host_us = mm_host_us = None
    if OURS in fastest:
        host_us, mm_host_us = host_times(list(map(suite.settings(OURS)[0], case.copies)))
    return {
        "op": suite.name,
        "case": case.name,
        "standard": case.standard,
        "floor_us": floor_us,
        "times_us": {name: times[setting] for name, setting in fastest.items()},
        "settings_us": times,
        "host_us": host_us,
        "mm_host_us": mm_host_us,
        "errors": {name: errors[setting] for name, setting in fastest.items()},
        "not_run": not_run,
    }
