"""Attention peers, each with the settings that vLLM gives it."""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor

from benchmarks.kernels.case import Call, Inputs, NotCovered
from benchmarks.peers import XqaBuild
from benchmarks.peers.folder import (
    import_cute_kernel,
    import_peer,
    import_vllm_kernel,
    load_vllm_library,
    peer_path,
)

# Up to here a sequence's queries are taken for draft tokens, and from here for a prompt.
_MOST_DRAFTS = 16
_FA4_LOW_TILE = (64, 128)
_TRITON_SEGMENTS = 16
_TRITON_SMALLEST_UNSPLIT_GRID = 128
_XQA_WORKSPACE_BYTES = 256 << 20


def _left_window(inputs: Inputs) -> int:
    return -1 if inputs["window"] is None else int(inputs["window"]) - 1


def torch_flash(inputs: Inputs) -> Call:
    """torch has neither pages nor sinks: it gets a gathered cache, and its result is rescaled."""
    q, table, seqlens_k = inputs["q"], inputs["block_table"], inputs["seqlens_k"]
    queries, lengths = inputs["max_seqlen_q"], seqlens_k.tolist()
    if len(set(lengths)) > 1 or len(q) != queries * len(lengths):
        raise NotCovered
    pages = table[:, : -(-lengths[0] // inputs["k"].shape[1])]
    # Keys that no query can see are left out, as a sliding cache would.
    first = max(0, lengths[0] - queries - _left_window(inputs)) if inputs["window"] else 0
    k, v = (inputs[name][pages].flatten(1, 2)[:, first : lengths[0]].contiguous() for name in "kv")
    batched = q.unflatten(0, (len(lengths), queries))
    sinks = inputs["sinks"].float()[:, None]
    window = {}
    if inputs["window"] and queries > 1:
        window = {"window_size_left": _left_window(inputs), "window_size_right": 0}

    def call() -> Tensor:
        out, log_sum, *_ = torch.ops.aten._flash_attention_forward(
            batched, k, v, None, None, queries, k.shape[1], 0.0, queries > 1, False, **window
        )
        share = torch.sigmoid(log_sum - sinks).transpose(1, 2)[..., None]
        return out.mul_(share).flatten(0, 1)  # type: ignore[no-any-return]

    return call


def flash_attention_3(inputs: Inputs, splits: int) -> Call:
    """The schedule is made outside the timed call, as vLLM shares one among its layers.

    So are the e4m3 queries that an FP8 cache needs, which vLLM's rotary kernel writes.
    """
    if splits and inputs["max_seqlen_q"] > _MOST_DRAFTS:
        raise NotCovered
    load_vllm_library("_vllm_fa3_C")
    q, k = inputs["q"], inputs["k"]
    descales = {}
    if k.itemsize == 1:
        q = q.to(k.dtype)
        each_sequence = (len(inputs["seqlens_k"]), -1)
        descales = {f"{of}_descale": inputs[f"{of}_scale"].expand(each_sequence) for of in "kv"}
    shared = {
        "max_seqlen_q": inputs["max_seqlen_q"],
        "max_seqlen_k": inputs["max_seqlen_k"],
        "seqused_k": inputs["seqlens_k"],
        "cu_seqlens_q": inputs["cu_seqlens_q"],
        "is_causal": True,
        "window_size_left": _left_window(inputs),
        "window_size_right": -1 if inputs["window"] is None else 0,
        "num_splits": splits,
        "sm_margin": 0,
    }

    def invoke(op: Any, **given: object) -> Any:
        unset = dict.fromkeys(argument.name for argument in op.default._schema.arguments)
        return op(**unset | shared | given)

    schedule = invoke(
        torch.ops._vllm_fa3_C.get_scheduler_metadata,
        batch_size=len(inputs["seqlens_k"]),
        num_heads=q.shape[1],
        num_heads_k=k.shape[2],
        headdim=q.shape[2],
        headdim_v=q.shape[2],
        qkv_dtype=q.dtype,
        page_size=k.shape[1],
        max_seqlen_k_new=0,
        has_softcap=False,
    )
    return lambda: invoke(
        torch.ops._vllm_fa3_C.fwd,
        q=q,
        k=k,
        v=inputs["v"],
        page_table=inputs["block_table"],
        softmax_scale=q.shape[2] ** -0.5,
        softcap=0.0,
        is_rotary_interleaved=True,
        scheduler_metadata=schedule,
        s_aux=inputs["sinks"],
        cp_world_size=1,
        cp_rank=0,
        **descales,
    )[0]


def flash_attention_4(inputs: Inputs, tile: tuple[int, int] | None = None) -> Call:
    """vLLM's copy, which unlike the released one can split a long context on SM 9.0."""
    interface = import_cute_kernel("vllm.vllm_flash_attn.cute.interface")
    window = {}
    if inputs["window"]:
        window = {"window_size_left": _left_window(inputs), "window_size_right": 0}

    def call() -> Any:
        with import_peer("tvm_ffi").use_torch_stream():
            return interface._flash_attn_fwd(
                *(inputs[name] for name in "qkv"),
                cu_seqlens_q=inputs["cu_seqlens_q"],
                seqused_k=inputs["seqlens_k"],
                max_seqlen_q=inputs["max_seqlen_q"],
                max_seqlen_k=inputs["max_seqlen_k"],
                page_table=inputs["block_table"],
                learnable_sink=inputs["sinks"],
                causal=True,
                num_splits=0,
                tile_mn=tile,
                **window,
            )[0]

    return call


def flash_attention_4_with_low_tiles(inputs: Inputs) -> Call:
    """Its default tile has 192 rows, of which a decode fills 8."""
    if inputs["max_seqlen_q"] > _MOST_DRAFTS:
        raise NotCovered
    return flash_attention_4(inputs, _FA4_LOW_TILE)


def vllm_triton(inputs: Inputs) -> Call:
    kernel = import_vllm_kernel("vllm.v1.attention.ops.triton_unified_attention")
    q, k = inputs["q"], inputs["k"]
    most_split_sequences = _TRITON_SMALLEST_UNSPLIT_GRID // k.shape[2]
    segments = (min(len(q), most_split_sequences * _MOST_DRAFTS), q.shape[1], _TRITON_SEGMENTS)
    sums = q.new_empty((*segments, q.shape[2]), dtype=torch.float32)
    peaks, totals = (q.new_empty(segments, dtype=torch.float32) for _ in range(2))

    def call() -> Tensor:
        out = torch.empty_like(q)
        kernel.unified_attention(
            q=q,
            k=k,
            v=inputs["v"],
            out=out,
            cu_seqlens_q=inputs["cu_seqlens_q"],
            max_seqlen_q=inputs["max_seqlen_q"],
            seqused_k=inputs["seqlens_k"],
            max_seqlen_k=inputs["max_seqlen_k"],
            softmax_scale=q.shape[2] ** -0.5,
            causal=True,
            window_size=(_left_window(inputs), -1 if inputs["window"] is None else 0),
            block_table=inputs["block_table"],
            softcap=0,
            q_descale=None,
            k_descale=None,
            v_descale=None,
            seq_threshold_3D=most_split_sequences,
            num_par_softmax_segments=_TRITON_SEGMENTS,
            softmax_segm_output=sums,
            softmax_segm_max=peaks,
            softmax_segm_expsum=totals,
            sinks=inputs["sinks"],
        )
        return out

    return call


@cache
def _xqa(build: XqaBuild) -> tuple[Any, Tensor, Tensor]:
    # Its tensor maps come from the driver, which need not be there when it is linked.
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    workspace = torch.zeros(_XQA_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    semaphores = torch.zeros(1 << 20, dtype=torch.int32, device="cuda")
    return import_peer("tvm_ffi").load_module(str(peer_path(build.library))), semaphores, workspace


def xqa(inputs: Inputs, fp8_products: bool = False) -> Call:
    """FlashInfer's kernel for decode and drafts, built for gpt-oss's heads, with dependent launch.

    It widens an FP8 cache to 16 bits. `fp8_products` takes its Hopper kernel, which does not.
    """
    q, k, table = inputs["q"], inputs["k"], inputs["block_table"]
    sequences, queries = len(table), inputs["max_seqlen_q"]
    if queries > _MOST_DRAFTS or q.shape != (sequences * queries, 8 * k.shape[2], 64):
        raise NotCovered
    build = XqaBuild(k.shape[1], inputs["window"] is not None, queries > 1, k.itemsize == 1)
    module, semaphores, workspace = _xqa(build)
    sinks = inputs["sinks"].float()
    scale = float(inputs["k_scale"][0]) if build.fp8 else 1.0
    # A bit for each draft token that a query sees.
    causal = (2 << torch.arange(queries, device=q.device)) - 1
    mask = causal.int().repeat(sequences) if build.drafts else None
    multiprocessors = torch.cuda.get_device_properties(q.device).multi_processor_count

    def call() -> Tensor:
        out = torch.empty_like(q)
        setup = (fp8_products, multiprocessors, k.shape[2], inputs["window"] or 0, 1.0, None)
        tensors = (out, 1.0, q, sinks, k, inputs["v"], None, None, table)
        batch = (table.shape[1] * k.shape[1], inputs["seqlens_k"], sequences, scale, None)
        drafts = (queries, None, mask)
        with import_peer("tvm_ffi").use_torch_stream():
            module.xqa_wrapper(*setup, *tensors, *batch, *drafts, semaphores, workspace, True)
        return out

    return call
