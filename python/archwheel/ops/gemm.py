"""fused_a_gemm: a projection of a few tokens, bound by reading the weight."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from archwheel.ops.arguments import (
    FLOAT_DTYPES,
    check_no_grad,
    check_out,
    check_tensor,
    prepare_out,
)
from archwheel.ops.dispatcher import Backends, dispatch, dtype_gaps
from archwheel.ops.library import compiled_op, opaque_op, raise_cause

MAX_TOKENS = 16
SIZE_MULTIPLE = 64


def fused_a_gemm(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """`x @ weight.T + bias`, summed in float32. More than 16 rows go to torch.mm, by design."""
    if is_compiling():
        check_no_grad(x=x, weight=weight, bias=bias, out=out)
        out = x.new_empty(x.shape[:1] + weight.shape[:1]) if out is None else out
        _opaque(x, weight, out, backend, bias)
        return out

    def check() -> None:
        check_tensor("x", x, ["M", "K"], FLOAT_DTYPES)
        check_tensor("weight", weight, ["N", x.shape[1]], [x.dtype], x.device)
        if bias is not None:
            check_tensor("bias", bias, weight.shape[:1], [x.dtype], x.device)
        check_out(out, (x.shape[0], weight.shape[0]), x)

    def run_cuda(variant: str) -> None:
        compiled_op("fused_a_gemm")(x, weight, result, variant, bias)

    def run_reference() -> None:
        if bias is None:
            torch.mm(x, weight.T, out=result)
        else:
            torch.addmm(bias, x, weight.T, out=result)

    try:
        check_no_grad(x=x, weight=weight, bias=bias, out=out)
        tokens, (n, k) = x.shape[0], weight.shape
        result = prepare_out(out, (tokens, n), "x", x)
        if tokens > MAX_TOKENS and backend is None:
            backend = "reference"
        backends = Backends(run_cuda, None, run_reference, reference_syncs=False, check=check)
        dispatch("fused_a_gemm", x.device, backend, _uncovered(x, tokens, n, k), backends)
    except Exception as error:
        raise_cause(error, check, x)
        raise
    return result


def _uncovered(x: Tensor, tokens: int, n: int, k: int) -> dict[str, str]:
    uncovered = dtype_gaps(x)
    uncovered.pop("triton", None)
    if n % SIZE_MULTIPLE or k % SIZE_MULTIPLE:
        uncovered["cuda"] = f"N and K must be multiples of {SIZE_MULTIPLE}, not {n} and {k}"
    if tokens > MAX_TOKENS:
        uncovered["cuda"] = f"it takes at most {MAX_TOKENS} rows, and torch.mm serves more"
    return uncovered


def _run_opaque(
    x: Tensor, weight: Tensor, out: Tensor, backend: str | None, bias: Tensor | None = None
) -> None:
    fused_a_gemm(x, weight, bias=bias, out=out, backend=backend)


_opaque = opaque_op(
    "fused_a_gemm(Tensor x, Tensor weight, Tensor(a!) out, str? backend, Tensor? bias=None) -> ()",
    _run_opaque,
)
