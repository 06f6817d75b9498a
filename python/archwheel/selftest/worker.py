"""Checks back ends on one GPU, in a process of its own, since a device fault ends all GPU work.

Takes the GPU's index, perhaps --speed, and OP=BACKEND words. Prints a JSON line for each.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from archwheel import ops
from archwheel.ops.dispatcher import dtype_gaps, quantises
from archwheel.ops.proof import WITNESSES, disproof
from archwheel.selftest import cases
from archwheel.selftest.cases import Inputs
from archwheel.selftest.contention import busy_streams, count_changed, torch_load
from archwheel.selftest.speed import measure

_Cases = Iterator[tuple[str, Inputs]]

_BUSY_REPLAYS = 50


def _gemm_cases(backend: str, **common: Any) -> _Cases:
    for m, n, k in [(1, 2112, 7168), (8, 2112, 7168), (16, 2112, 7168), (11, 192, 320)]:
        yield f"M={m} N={n} K={k}", cases.gemm_inputs(m, n, k, bias=m > 8, **common)


def _attention_cases(backend: str, **common: Any) -> _Cases:
    batches = {
        "decode": [(1, 5000), (1, 1), (1, 333)],
        "prefill": [(1100, 1100)],
        "mixed": [(1, 900), (200, 200), (0, 40), (37, 1500), (1, 17)],
    }
    wide: Inputs = {"head_dim": 128, "heads": 6, "kv_heads": 2, "page_size": 64}
    layouts: list[Inputs] = [{}, {"window": 128}, wide, wide | {"window": 128}, {"float8": True}]
    for name, lengths in batches.items():
        for options in layouts:
            label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
            yield label, cases.attention_inputs(lengths, **options, **common)
    yield "unpaged", cases.attention_inputs([(1, 512), (70, 300)], page_size=None, **common)


def _moe_cases(backend: str, dtype: torch.dtype, device: torch.device) -> _Cases:
    for count, hidden, intermediate in [(8, 2880, 2880), (33, 96, 160)]:
        checkpoint = cases.random_checkpoint(count, hidden, intermediate, device=device)
        experts = ops.Mxfp4Experts.from_checkpoint(*checkpoint)
        layer = f"E={count} H={hidden} I={intermediate}"
        for tokens in (1, 9, 70, 1100):
            label = f"tokens={tokens} {layer}"
            yield label, cases.moe_inputs(tokens, experts, given_routing=tokens == 9, dtype=dtype)
        for more in (0, 333) if quantises(device, backend) else ():
            inputs = cases.mxfp8_inputs(experts, backend, more_tokens=more, dtype=dtype)
            yield f"mxfp8 tokens={len(inputs['x'])} {layer}", inputs


_CASES: dict[str, Callable[..., _Cases]] = {
    "fused_a_gemm": _gemm_cases,
    "sink_attention": _attention_cases,
    "mxfp4_moe": _moe_cases,
}


def check(op: str, backend: str, device: torch.device, speed: bool = False) -> dict[str, Any]:
    """The fields of a `Result` that running `backend` decides."""
    count, worst, label = 0, 0.0, "making inputs"
    timings = []
    try:
        for dtype in (torch.bfloat16, torch.float16):
            if backend in dtype_gaps(torch.empty(0, dtype=dtype, device=device)):
                continue
            for name, inputs in _CASES[op](backend, dtype=dtype, device=device):
                label = f"{name} {dtype}"
                expected = getattr(ops.reference, op)(**inputs)
                out = torch.full_like(expected, math.nan, dtype=dtype)
                getattr(ops, op)(**inputs, out=out, backend=backend)
                count, worst = count + 1, max(worst, cases.relative_error(out, expected))
                narrow = "activations" in inputs
                bound = cases.MXFP8_ROW_ERROR_BOUND if narrow else cases.ROW_ERROR_BOUND
                cases.assert_close(out, expected, bound)
        label, variant = "the first-use proof", backend.removeprefix("cuda:")
        if variant in WITNESSES and (fault := disproof(variant, device)):
            raise AssertionError(fault)
        if backend != "triton":
            label = "on busy streams"
            _check_under_load(op, backend, device)
            label = "timing"
            timings = measure(op, backend) if speed else []
    except ops.BackendError as error:
        # Only running Triton shows whether it has all that it needs.
        status = "unavailable" if backend == "triton" else "fail"
        return {"status": status, "detail": " ".join(str(error).split())}
    except torch.OutOfMemoryError:
        return {"status": "fail", "detail": f"{label}: out of GPU memory; free about 3 GB"}
    except Exception as error:
        first_line = next(iter(str(error).splitlines()), repr(error))
        outcome: dict[str, Any] = {"status": "fail", "detail": f"{label}: {first_line}"}
    else:
        outcome = {"status": "pass", "speed": timings}
    return outcome | {"cases": count, "error": worst if count and math.isfinite(worst) else None}


def _check_under_load(op: str, backend: str, device: torch.device) -> None:
    every_case = _CASES[op](backend, dtype=torch.bfloat16, device=device)
    calls = [partial(getattr(ops, op), **inputs, backend=backend) for _, inputs in every_case]
    if changed := count_changed(calls, torch_load(), busy_streams(), _BUSY_REPLAYS):
        raise AssertionError(f"{changed} results differ from a quiet run's")


def _has_faulted(device: torch.device) -> bool:
    try:
        torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def main(index: str, *jobs: str) -> None:
    device = torch.device("cuda", int(index))
    torch.cuda.set_device(device)
    for job in (job for job in jobs if job != "--speed"):
        op, backend = job.split("=")
        outcome = check(op, backend, device, "--speed" in jobs)
        print(f"\n{json.dumps({'job': job} | outcome)}", flush=True)
        if outcome["status"] == "fail" and _has_faulted(device):
            return  # The next job gets a fresh process.


if __name__ == "__main__":
    main(*sys.argv[1:])
