"""Checks and times the contenders on each case of a suite."""

import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from archwheel.ops import reference
from archwheel.selftest.cases import ERROR_BOUND, relative_error
from archwheel.selftest.timing import Replay, card_ceilings, median_times
from benchmarks.kernels import OURS
from benchmarks.kernels.case import Case, NotCovered, Suite, op_arguments
from benchmarks.kernels.host_time import host_times


def measure(
    suite: Suite, cases: Iterable[Case], names: Collection[str]
) -> Iterator[dict[str, Any]]:
    """One record per case. A peer that fails or is wrong gets a reason, and no time."""
    for case in cases:
        expected = getattr(reference, suite.op)(**op_arguments(case.copies[0]))
        replays, errors, not_run = {}, {}, {}
        for name in (name for name in suite.contenders if name in names):
            try:
                replay = _capture(suite, name, case)
            except NotCovered:
                continue
            except Exception as error:
                if name == OURS:
                    raise
                not_run[name] = f"{type(error).__name__}: {error}".splitlines()[0]
                continue
            errors[name] = relative_error(replay.result, expected)
            if errors[name] <= ERROR_BOUND:
                replays[name] = replay
            else:
                not_run[name] = f"wrong result (relative error {errors[name]:.1e})"
        times = median_times(replays)
        host_us = mm_host_us = None
        if OURS in times:
            host_us, mm_host_us = host_times(list(map(suite.contenders[OURS], case.copies)))
        summary = ", ".join(f"{name} {time:.1f}" for name, time in times.items())
        print(f"{suite.op} {case.name}: {summary}", not_run or "", file=sys.stderr)
        yield {
            "op": suite.op,
            "case": case.name,
            "standard": case.standard,
            "floor_us": card_ceilings().floor_us(case),
            "times_us": times,
            "host_us": host_us,
            "mm_host_us": mm_host_us,
            "errors": {name: errors[name] for name in times},
            "not_run": not_run,
        }
        del replays
        torch.cuda.empty_cache()


def _capture(suite: Suite, name: str, case: Case) -> Replay:
    calls = [suite.contenders[name](inputs) for inputs in case.copies]
    return Replay(calls, card_ceilings().floor_us(case))
