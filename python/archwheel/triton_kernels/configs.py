"""Every configuration that the fallback launches. The build compiles exactly these."""

from typing import Any

from archwheel.arch.sm import Sm
from archwheel.runtime import triton_probe

Config = dict[str, Any]

TRITON_OPS = ("sink_attention", "mxfp4_moe")
# Checked like an op by the build, but asks only whether Triton's assembler knows the SM.
ASSEMBLER = "assembler"
TRITON_MIN_SM = triton_probe.TRITON_MIN_SM
BFLOAT16_MIN_SM = Sm(8, 0)

MAX_HEAD_DIM = 128
MOE_COLUMNS = 64


def tile_rows(sm: Sm | None) -> int:
    """Before SM 8.0 Triton multiplies without tensor cores, and tall tiles spill by kilobytes."""
    return 16 if sm is not None and sm < Sm(8, 0) else 64


def attention_config(head_dim: int, sm: Sm | None = None) -> Config:
    rows, dims = tile_rows(sm), 64 if head_dim <= 64 else MAX_HEAD_DIM
    keys = (4096 if rows == 64 else 2048) // dims
    return {"ROWS": rows, "KEYS": keys, "DIMS": dims}


def moe_config(*, gated: bool, sm: Sm | None = None) -> Config:
    rows = tile_rows(sm)
    depth = 64 if rows == 64 else 32
    return {"ROWS": rows, "COLUMNS": MOE_COLUMNS, "DEPTH": depth, "GATED": gated}
