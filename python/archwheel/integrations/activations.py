"""The one setting that turns on 8-bit MoE activations, in every framework."""

import os

from archwheel.errors import InputError
from archwheel.ops.activations import MXFP8, VARIABLE

_SIXTEEN_BITS = ("", "0", "false", "no", "off", "none", "bf16", "bfloat16", "fp16", "float16")


def moe_activations() -> str | None:
    """As `ops.mxfp4_moe` takes it."""
    typed = os.environ.get(VARIABLE, "")
    value = typed.strip().lower()
    if value not in (MXFP8, *_SIXTEEN_BITS):
        raise InputError(
            f"{VARIABLE}={typed!r} is not understood. Set it to {MXFP8}, or unset it for 16 bits."
        )
    return MXFP8 if value == MXFP8 else None
