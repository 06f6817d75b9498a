"""The ops as torch functions. Needs only torch and the standard library."""

from archwheel.ops import reference
from archwheel.ops.attention import sink_attention
from archwheel.ops.dispatcher import BackendError, FallbackWarning, support
from archwheel.ops.experts import Mxfp4Experts
from archwheel.ops.gemm import fused_a_gemm
from archwheel.ops.moe import mxfp4_moe

__all__ = [
    "BackendError",
    "FallbackWarning",
    "Mxfp4Experts",
    "fused_a_gemm",
    "mxfp4_moe",
    "reference",
    "sink_attention",
    "support",
]
