"""The small case on which a variant that has never run on its own GPU must match one that has."""

from collections.abc import Callable

import torch
from torch import Tensor

from archwheel.ops.arguments import HALF_DTYPES, dtype_name
from archwheel.ops.experts import Mxfp4Experts
from archwheel.ops.library import compiled_op
from archwheel.ops.packing import BLOCK, BLOCK_BYTES

# Each such variant, and the one that it is held against.
WITNESSES = {"sm120f": "sm89"}

# Sums in another order can round an activation the other way, which moves it by up to an eighth.
_ERROR_BOUND = 1e-2
ROW_ERROR_BOUND = 2**-3

# One expert gets a full batch and a part of another. Five blocks leave a panel half empty.
_TOKENS_BY_EXPERT = (150, 41)
_BLOCKS = 5
_WIDTH = _BLOCKS * BLOCK


def disproof(variant: str, device: torch.device) -> str | None:
    """How `variant` went wrong in 8 bits, or None if it matches its witness."""
    witness, run = WITNESSES[variant], _case(device)
    for dtype in HALF_DTYPES:
        expected = run(witness, dtype)
        try:
            distance = run(variant, dtype) - expected
        except (RuntimeError, ValueError) as error:
            if "bytes of scratch" in str(error) or isinstance(error, torch.OutOfMemoryError):
                raise
            return f"it failed ({next(iter(str(error).splitlines()), repr(error))})"
        if not distance.isfinite().all():
            return f"it gave NaN or infinity in {dtype_name(dtype)}"
        overall = float(distance.norm() / expected.norm())
        worst_row = float((distance.norm(dim=1) / expected.norm(dim=1)).max())
        if overall > _ERROR_BOUND or worst_row > ROW_ERROR_BOUND:
            return (
                f"it differs from {witness} by {overall:.1%} in {dtype_name(dtype)}, and by "
                f"{worst_row:.1%} in one token"
            )
    return None


def _case(device: torch.device) -> Callable[[str, torch.dtype], Tensor]:
    """Each block of each row and token has a scale of its own, so that a mixed-up one shows."""
    generator = torch.Generator("cpu").manual_seed(0)
    tokens, count = sum(_TOKENS_BY_EXPERT), len(_TOKENS_BY_EXPERT)

    def integers(low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=generator, device="cpu")

    def projection(rows: int) -> tuple[Tensor, Tensor, Tensor]:
        codes = integers(0, 256, count, rows, _BLOCKS, BLOCK_BYTES)
        scales = integers(119, 124, count, rows, _BLOCKS)
        return codes.byte(), scales.byte(), integers(-8, 9, count, rows).float() / 32

    layer = Mxfp4Experts.from_checkpoint(*projection(2 * _WIDTH), *projection(_WIDTH)).to(device)
    blocks = integers(-99, 100, tokens, _BLOCKS, BLOCK) << integers(0, 5, tokens, _BLOCKS, 1)
    x = blocks.flatten(1).float().to(device) / 512
    choices = [[expert] for expert, share in enumerate(_TOKENS_BY_EXPERT) for _ in range(share)]
    ids = torch.tensor(choices, device=device)

    def run(variant: str, dtype: torch.dtype) -> Tensor:
        out = torch.full_like(x, torch.nan, dtype=dtype)
        routing = None, ids, torch.ones_like(ids, dtype=dtype), 1
        op = compiled_op("mxfp4_moe")
        op(x.to(dtype), *layer.tensors, *routing, 1.702, 7.0, out, variant, True)
        return out.cpu().float()

    return run
