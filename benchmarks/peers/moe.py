"""MoE peers from logits to output, each with the steps and settings that vLLM gives it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.kernels.case import Call, Inputs
from benchmarks.peers.folder import import_peer
from benchmarks.peers.moe_layer import ALPHA, LIMIT, Layer, Projection, round_up
from benchmarks.peers.vllm_routing import align, load_vllm_moe_ops, route

_MARLIN_E2M1_TYPE_ID = 562949953487106
_MARLIN_BLOCK_ROWS = (8, 16, 32, 48, 64)


def _bfloat16_weights(layer: Layer) -> list[Tensor]:
    experts = layer.experts
    each = [[t.bfloat16() for t in experts.unpack(e)] for e in range(experts.num_experts)]
    return [torch.stack(tensors) for tensors in zip(*each, strict=True)]


def grouped_mm(inputs: Inputs) -> Call:
    """torch's own ops on weights dequantised to bf16."""
    gate_up, gate_up_bias, down, down_bias = inputs["layer"].converted(_bfloat16_weights)
    x, logits, top_k = inputs["x"], inputs["router_logits"], inputs["top_k"]
    every_expert = torch.arange(logits.shape[1], device=x.device)

    def call() -> Tensor:
        best, ids = logits.topk(top_k)
        experts, order = ids.flatten().sort()
        ends = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
        hidden = torch._grouped_mm(x[order // top_k], gate_up.mT, ends) + gate_up_bias[experts]
        gate, up = hidden[:, 0::2].clamp(max=LIMIT), hidden[:, 1::2].clamp(-LIMIT, LIMIT)
        activated = gate * torch.sigmoid(ALPHA * gate) * (up + 1)
        by_expert = torch._grouped_mm(activated, down.mT, ends) + down_bias[experts]
        by_token = torch.empty_like(by_expert).index_copy_(0, order, by_expert)
        return torch.bmm(best.softmax(-1)[:, None], by_token.view(len(x), top_k, -1))[:, 0]

    return call


def _ogs_weights(layer: Layer) -> list[dict[str, Any]]:
    ogs = import_peer("triton_kernels.matmul_ogs")
    tensors = import_peer("triton_kernels.tensor")
    layouts = import_peer("triton_kernels.tensor_details.layout")
    ogs.update_opt_flags_constraints({"split_k": 1})
    code_layout, code_options = layouts.make_default_matmul_mxfp4_w_layout(mx_axis=1)
    scale_layout, scale_options = layouts.make_default_matmul_mxfp4_w_scale_layout(1, num_warps=8)

    def convert(projection: Projection) -> dict[str, Any]:
        codes = tensors.wrap_torch_tensor(projection.codes.mT, dtype=tensors.FP4)
        padded_scales = pad(projection.scales, (0, -projection.scales.shape[2] % 4))
        scales = tensors.wrap_torch_tensor(padded_scales.mT)
        return {
            "w": tensors.convert_layout(codes, code_layout, **code_options),
            "bias": projection.bias.float(),
            "precision_config": ogs.PrecisionConfig(
                weight_scale=tensors.convert_layout(scales, scale_layout, **scale_options),
                flex_ctx=ogs.FlexCtx(rhs_data=ogs.InFlexData()),
            ),
        }

    intermediate = round_up(layer.experts.intermediate_size, 64)
    return list(map(convert, layer.padded(layer.experts.hidden_size, intermediate)))


def matmul_ogs(inputs: Inputs) -> Call:
    ogs = import_peer("triton_kernels.matmul_ogs")
    routing = import_peer("triton_kernels.routing").routing
    swiglu = ogs.FnSpecs(
        "swiglu", import_peer("triton_kernels.swiglu").swiglu_fn, ("alpha", "limit")
    )
    activation = ogs.FusedActivation(swiglu, (ALPHA, LIMIT), 2)
    gate_up, down = inputs["layer"].converted(_ogs_weights)

    def call() -> Any:
        plan, gather, scatter = routing(inputs["router_logits"], inputs["top_k"])
        activated = ogs.matmul_ogs(
            inputs["x"],
            **gate_up,
            routing_data=plan,
            gather_indx=gather,
            fused_activation=activation,
        )
        return ogs.matmul_ogs(
            activated, **down, routing_data=plan, scatter_indx=scatter, gammas=plan.gate_scal
        )

    return call


def _activate(hidden: Tensor) -> Tensor:
    activated = hidden.new_empty(len(hidden), hidden.shape[1] // 2)
    torch.ops._C.swigluoai_and_mul(activated, hidden, ALPHA, LIMIT)
    return activated


def _marlin_weights(layer: Layer) -> list[Projection]:
    hidden = round_up(layer.experts.hidden_size, 256)
    intermediate = round_up(layer.experts.intermediate_size, 128)

    def convert(projection: Projection) -> Projection:
        count, rows, columns = len(projection.codes), projection.rows, projection.columns
        words = projection.codes.view(torch.int32).mT.contiguous()
        codes = torch.stack([torch.ops._C.gptq_marlin_repack(w, columns, rows, 4) for w in words])
        # Marlin wants each 8x8 square of rows transposed, then the middle two of four swapped.
        scales = projection.scales.mT.reshape(-1, 8, 8).mT.reshape(-1, 2, 2).mT
        bias = projection.bias.reshape(-1, 4, 4, 2).transpose(1, 2)
        return Projection(
            codes,
            scales.reshape(count, -1, rows).view(torch.float8_e8m0fnu),
            bias.reshape(count, rows),
        )

    return list(map(convert, layer.padded(hidden, intermediate)))


def marlin(inputs: Inputs) -> Call:
    """Padding x and cutting the result back to size are not timed."""
    load_vllm_moe_ops()
    gate_up, down = inputs["layer"].converted(_marlin_weights)
    logits, top_k, hidden = inputs["router_logits"], inputs["top_k"], inputs["x"].shape[1]
    x = pad(inputs["x"], (0, down.bias.shape[1] - hidden))
    experts = logits.shape[1]
    roomy = (rows for rows in _MARLIN_BLOCK_ROWS if len(x) * top_k / experts < 0.9 * rows)
    block_rows = next(roomy, _MARLIN_BLOCK_ROWS[-1])
    multiprocessors = torch.cuda.get_device_properties(x.device).multi_processor_count
    locks = x.new_zeros(4 * multiprocessors, dtype=torch.int32)

    def call() -> Tensor:
        weights, ids = route(logits, top_k)
        tables = align(ids, experts, block_rows)

        def project(source: Tensor, projection: Projection, last: bool) -> Any:
            codes, scales, bias = projection
            operands = (source, None, codes, bias, scales, None, None, locks)
            routing = (*tables, weights, block_rows, 1 if last else top_k, last)
            sizes = (_MARLIN_E2M1_TYPE_ID, len(source), bias.shape[1], source.shape[1])
            float32_reduction, default_tiles = (False, True, False), (-1, -1, -1)
            return torch.ops._moe_C.moe_wna16_marlin_gemm(
                *operands, *routing, *sizes, *float32_reduction, *default_tiles
            )

        parts = project(_activate(project(x, gate_up, False)), down, True)
        out = torch.empty_like(x)
        torch.ops._moe_C.moe_sum(parts.view(len(x), top_k, -1), out)
        return out[:, :hidden]

    return call
