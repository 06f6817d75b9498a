"""Finds the code for a call that allows MXFP8 activations, and says once if there is none."""

import threading
from collections.abc import Mapping

import torch

from archwheel.ops import dispatcher
from archwheel.ops.activations import FEATURE, VARIABLE
from archwheel.ops.proof import WITNESSES, disproof
from archwheel.runtime.fixes import archwheel_command
from archwheel.runtime.support import Cause, Rejection

_OP = "mxfp4_moe"

_proven: set[tuple[str, torch.device]] = set()
_one_proof_at_a_time = threading.Lock()


def mxfp8_backend(
    device: torch.device,
    forced: str | None,
    uncovered: Mapping[str, str],
    batch: tuple[int, int, int],
) -> str | None:
    """The back end that quantises this (tokens, top_k, experts), or None if it stays in 16 bits."""
    choice = dispatcher.choose_mxfp8(device, forced, uncovered)
    if choice.obstacle and choice.backend:
        _say_why_not(device, choice.obstacle)
    if not choice.activations_for(*batch):
        return None
    variant = choice.variant
    if variant is None:
        return "reference"
    if variant not in WITNESSES or (variant, device) in _proven or forced == f"cuda:{variant}":
        return f"cuda:{variant}"
    if dispatcher.is_capturing(device):
        return f"cuda:{WITNESSES[variant]}"
    _prove(variant, device)
    return mxfp8_backend(device, forced, uncovered, batch)


def _say_why_not(device: torch.device, obstacle: Rejection) -> None:
    def message() -> str:
        fix = "" if obstacle.fix else f". Fix: leave out `activations`, or unset {VARIABLE}"
        return f"{_OP} on {device} runs in 16 bits, without {FEATURE}: {obstacle.advice}{fix}"

    dispatcher.warn_once(FEATURE, device, message)


def _prove(variant: str, device: torch.device) -> None:
    with _one_proof_at_a_time:
        if (variant, device) in _proven:
            return
        if fault := disproof(variant, device):
            reason = f"variant {variant} was rejected at its first use, since {fault}"
            fix = f"{archwheel_command()} selftest --json  # and send us its report"
            rejection = Rejection("cuda", Cause.DISPROVED, reason, fix)
            dispatcher.bar_variant(_OP, device, variant, rejection)
            served = f"{_OP} on {device} is served by {WITNESSES[variant]}"
            dispatcher.warn_once(variant, device, lambda: f"{served}: {rejection.advice}")
        else:
            _proven.add((variant, device))
