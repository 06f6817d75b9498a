"""mxfp4_moe: gpt-oss's mixture of experts, from routing to the combined output."""

from functools import partial

import torch
from torch import Tensor
from torch.compiler import is_compiling

from archwheel.errors import InputError
from archwheel.ops import reference
from archwheel.ops.activations import MXFP8, check_activations
from archwheel.ops.arguments import (
    FLOAT_DTYPES,
    check_integer,
    check_no_grad,
    check_number,
    check_out,
    check_tensor,
    prepare_out,
    refuse,
)
from archwheel.ops.dispatcher import Backends, dispatch, dtype_gaps
from archwheel.ops.experts import Mxfp4Experts
from archwheel.ops.library import compiled_op, opaque_op, raise_cause
from archwheel.ops.mxfp8 import mxfp8_backend

CUDA_MAX_EXPERTS = 1024
CUDA_MAX_TOP_K = 32


def mxfp4_moe(
    x: Tensor,
    experts: Mxfp4Experts,
    *,
    router_logits: Tensor | None = None,
    top_k: int = 4,
    topk_ids: Tensor | None = None,
    topk_weights: Tensor | None = None,
    alpha: float = 1.702,
    limit: float = 7.0,
    activations: str | None = None,
    out: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """The experts' weighted sum for each row of `x [tokens, H]`.

    Route by `router_logits [tokens, E]` (the `top_k` best, then a softmax over those), or by
    `topk_ids` and `topk_weights [tokens, k]`, where an id of -1 contributes nothing.
    `activations="mxfp8"` allows a large batch's inputs to both projections to be rounded to 8 bits.
    """
    routing = (router_logits, topk_ids, topk_weights)
    if is_compiling():
        check_no_grad(x=x, router_logits=router_logits, topk_weights=topk_weights, out=out)
        out = x.new_empty(x.shape) if out is None else out
        _opaque(x, experts.tensors, *routing, top_k, alpha, limit, out, backend, activations)
        return out

    def check() -> None:
        _check_tensors(x, experts)
        _check_routing(x, experts.num_experts, *routing, top_k)
        check_out(out, x.shape, x)

    def run_cuda(variant: str) -> None:
        op = compiled_op("mxfp4_moe")
        op(x, *experts.tensors, *routing, top_k, alpha, limit, result, variant, mxfp8)

    def run_triton() -> None:
        from archwheel.ops import triton_launch

        ids, weights = topk_ids, topk_weights
        if router_logits is not None:
            ids, weights = reference.route(router_logits, top_k)
        assert ids is not None and weights is not None
        triton_launch.mxfp4_moe(x, experts, ids, weights, alpha, limit, result)

    def run_reference() -> None:
        exact = reference.mxfp4_moe(
            x,
            experts,
            router_logits=router_logits,
            top_k=top_k,
            topk_ids=topk_ids,
            topk_weights=topk_weights,
            alpha=alpha,
            limit=limit,
            activations=MXFP8 if mxfp8 else None,
        )
        result.copy_(exact)

    try:
        check_no_grad(x=x, router_logits=router_logits, topk_weights=topk_weights, out=out)
        alpha, limit = check_number("alpha", alpha), check_number("limit", limit, 0)
        top_k = check_integer("top_k", top_k, 1) if topk_ids is None else topk_ids.shape[1]
        result = prepare_out(out, x.shape, "x", x)
        uncovered, mxfp8 = _uncovered(x, experts, top_k), False
        if check_activations(activations):
            batch = x.shape[0], top_k, experts.num_experts
            if quantising := mxfp8_backend(x.device, backend, uncovered, batch):
                backend, mxfp8 = quantising, True
        backends = Backends(run_cuda, run_triton, run_reference, check=check)
        dispatch("mxfp4_moe", x.device, backend, uncovered, backends)
    except Exception as error:
        raise_cause(error, check, x)
        raise
    return result


def _uncovered(x: Tensor, experts: Mxfp4Experts, top_k: int) -> dict[str, str]:
    uncovered = dtype_gaps(x)
    if experts.num_experts > CUDA_MAX_EXPERTS or top_k > CUDA_MAX_TOP_K:
        uncovered["cuda"] = (
            f"it takes at most {CUDA_MAX_EXPERTS} experts and {CUDA_MAX_TOP_K} for a token, "
            f"not {experts.num_experts} and {top_k}"
        )
    return uncovered


def _check_tensors(x: Tensor, experts: Mxfp4Experts) -> None:
    if not isinstance(experts, Mxfp4Experts):
        raise InputError(
            f"`experts` must come from Mxfp4Experts.from_checkpoint; got {type(experts).__name__}"
        )
    check_tensor("x", x, ["tokens", experts.hidden_size], FLOAT_DTYPES)
    if x.device != experts.device:
        refuse("x", x, f"be on {experts.device} like `experts`")


def _check_routing(
    x: Tensor,
    expert_count: int,
    router_logits: Tensor | None,
    topk_ids: Tensor | None,
    topk_weights: Tensor | None,
    top_k: int,
) -> None:
    tokens = x.shape[0]
    check = partial(check_tensor, device=x.device, any_strides=True)
    if router_logits is None and topk_ids is not None and topk_weights is not None:
        check("topk_ids", topk_ids, [tokens, "k"], [torch.int32, torch.int64])
        check("topk_weights", topk_weights, topk_ids.shape, FLOAT_DTYPES)
        if topk_ids.shape[1] == 0:
            refuse("topk_ids", topk_ids, "have at least one column")
        return
    if router_logits is None or topk_ids is not None or topk_weights is not None:
        raise InputError("pass either `router_logits`, or both `topk_ids` and `topk_weights`")
    check("router_logits", router_logits, [tokens, expert_count], FLOAT_DTYPES)
    top_k = check_integer("top_k", top_k, 1)
    if top_k > expert_count:
        raise InputError(f"`top_k` must be at most the {expert_count} experts; got {top_k}")


def _run_opaque(
    x: Tensor,
    packed: list[Tensor],
    router_logits: Tensor | None,
    topk_ids: Tensor | None,
    topk_weights: Tensor | None,
    top_k: int,
    alpha: float,
    limit: float,
    out: Tensor,
    backend: str | None,
    activations: str | None = None,
) -> None:
    mxfp4_moe(
        x,
        Mxfp4Experts(*packed),
        router_logits=router_logits,
        top_k=top_k,
        topk_ids=topk_ids,
        topk_weights=topk_weights,
        alpha=alpha,
        limit=limit,
        activations=activations,
        out=out,
        backend=backend,
    )


_opaque = opaque_op(
    "mxfp4_moe(Tensor x, Tensor[] experts, Tensor? router_logits, Tensor? topk_ids, "
    "Tensor? topk_weights, SymInt top_k, float alpha, float limit, Tensor(a!) out, "
    "str? backend, str? activations=None) -> ()",
    _run_opaque,
)
