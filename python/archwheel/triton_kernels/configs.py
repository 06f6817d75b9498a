"""Every configuration that the fallback launches. The build compiles exactly these."""

from typing import Any

from archwheel.arch.sm import Sm

Config = dict[str, Any]

TRITON_OPS = ("sink_attention", "mxfp4_moe")
# Checked like an op by the build, but asks only whether Triton's assembler knows the SM.
ASSEMBLER = "assembler"
TRITON_MIN_SM = Sm(7, 5)
BFLOAT16_MIN_SM = Sm(8, 0)

# Rows of a tile. Everything is sized to fit the 64 KiB of shared memory on SM 7.5.
ROWS = 64
MAX_HEAD_DIM = 128
MOE_COLUMNS = 64


def attention_config(head_dim: int) -> Config:
    dims, keys = (64, 64) if head_dim <= 64 else (MAX_HEAD_DIM, 32)
    return {"ROWS": ROWS, "KEYS": keys, "DIMS": dims}


def moe_config(*, gated: bool) -> Config:
    return {"ROWS": ROWS, "COLUMNS": MOE_COLUMNS, "DEPTH": 64, "GATED": gated}
