"""Compiles the fallback for one SM with no GPU: `python -m` this module, then the SM and the ops.

Prints one JSON object: for each op, the most shared memory that it takes, or why it fails.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from archwheel.arch.sm import Sm
from archwheel.runtime.triton_probe import probe_triton
from archwheel.triton_kernels.attention import attention_kernel
from archwheel.triton_kernels.configs import (
    ASSEMBLER,
    BFLOAT16_MIN_SM,
    MAX_HEAD_DIM,
    Config,
    attention_config,
    moe_config,
)
from archwheel.triton_kernels.moe import projection_kernel

_WARP_SIZE = 32


def _attention_sources(dtype: str, sm: Sm) -> Iterator[Any]:
    types = dict.fromkeys(["q", "k", "v", "out"], f"*{dtype}")
    types |= dict.fromkeys(["cu_seqlens_q", "seqlens_k", "block_table"], "*i32")
    types |= {"sinks": "*fp32", "scale": "fp32"}
    float8 = {"k": "*u8", "v": "*u8", "cache_scales": "*fp32"}
    for head_dim in (64, MAX_HEAD_DIM):
        config = attention_config(head_dim, sm)
        yield _source(attention_kernel, types, config | {"cache_scales": None})
        yield _source(attention_kernel, types | float8, config)


def _moe_sources(dtype: str, sm: Sm) -> Iterator[Any]:
    types = {"x": f"*{dtype}", "tiles": "*u8", "exponents": "*u8", "bias": "*fp32"}
    types |= {"starts": "*i32", "sorted_pairs": "*i64", "alpha": "fp32", "limit": "fp32"}
    yield _source(projection_kernel, types | {"out": f"*{dtype}"}, moe_config(gated=True, sm=sm))
    yield _source(projection_kernel, types | {"out": "*fp32"}, moe_config(gated=False, sm=sm))


_SOURCES = {"sink_attention": _attention_sources, "mxfp4_moe": _moe_sources}


def _source(kernel: Any, types: Mapping[str, str], config: Config) -> Any:
    """The kernel as a launch with aligned tensors specialises it. Other arguments are int32."""
    signature = {
        name: "constexpr" if name in config else types.get(name, "i32") for name in kernel.arg_names
    }
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(signature.items())
        if kind not in ("constexpr", "fp32") and name not in kernel.do_not_specialize
    }
    return ASTSource(kernel, signature, config, aligned)


def _compile(op: str, sm: Sm) -> int | str:
    if rejection := probe_triton(sm):
        return rejection.reason
    if op == ASSEMBLER:
        return 0
    target = GPUTarget("cuda", sm.number, _WARP_SIZE)
    dtypes = ("fp16", "bf16") if sm >= BFLOAT16_MIN_SM else ("fp16",)
    try:
        return max(
            int(triton.compile(source, target=target).metadata.shared)
            for dtype in dtypes
            for source in _SOURCES[op](dtype, sm)
        )
    except OSError:
        raise  # this machine's fault, such as a full disk, and no fact about the kernel
    except Exception as error:  # each stage of the compiler has its own kind
        last_line = "".join(str(error).strip().splitlines()[-1:])
        return f"Triton {triton.__version__} cannot compile {op}: {last_line or repr(error)}"


if __name__ == "__main__":
    dotted, *ops = sys.argv[1:]
    # Triton prints the whole PTX when its assembler fails.
    with redirect_stdout(sys.stderr):
        results = {op: _compile(op, Sm.from_dotted(dotted)) for op in ops}
    print(json.dumps(results))
