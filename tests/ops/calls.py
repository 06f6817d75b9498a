"""Small calls of each op, good and bad, for the CPU and the GPU tests alike."""

import torch

from archwheel import ops
from archwheel.ops import dispatcher
from archwheel.selftest import cases

OPS = ("sink_attention", "fused_a_gemm", "mxfp4_moe")
FIRST_ARGUMENT = {"sink_attention": "q", "fused_a_gemm": "x", "mxfp4_moe": "x"}


def small_inputs(op, device, size=5, seed=0, dtype=torch.float16):
    """`size` is the number of tokens. Two seeds give the same shapes."""
    common = {"dtype": dtype, "seed": seed}
    if op == "fused_a_gemm":
        return cases.gemm_inputs(size, 128, 192, device=device, **common)
    if op == "sink_attention":
        lengths = [(size - 1, 30 + size), (1, 150)] if size else []
        return cases.attention_inputs(lengths, heads=16, kv_heads=2, device=device, **common)
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint(6, 96, 64, device=device))
    return cases.moe_inputs(size, experts, **common)


def call(op, inputs, **options):
    return getattr(ops, op)(**inputs | options)


def expected(op, inputs):
    return getattr(ops.reference, op)(**inputs)


def forget_choices(monkeypatch):
    """Gives the test a process that has dispatched nothing yet."""
    monkeypatch.setattr("archwheel.runtime.loader._sms", {})
    monkeypatch.setattr(dispatcher, "_choices", {})
    monkeypatch.setattr(dispatcher, "_triton_failures", {})
    monkeypatch.setattr(dispatcher, "_barred", {})
    monkeypatch.setattr("archwheel.ops.mxfp8._proven", set())
    monkeypatch.setattr(dispatcher, "_warned", set())
    monkeypatch.delenv(dispatcher.STRICT_VARIABLE, raising=False)


def _elsewhere(tensor):
    return tensor.to("cpu" if tensor.is_cuda else "meta")


def _spread(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


_TENSOR_FAULTS = {
    "none": lambda tensor: None,
    "list": lambda tensor: tensor.tolist(),
    "extra-axis": lambda tensor: tensor[None],
    "scalar": lambda tensor: tensor.flatten()[0],
    "float64": lambda tensor: tensor.double(),
    "device": _elsewhere,
    "stride": _spread,
    "short": lambda tensor: tensor[..., :-1].contiguous(),
    "grad": lambda tensor: tensor.clone().requires_grad_(),
    "overlap": lambda tensor: tensor[:1].expand_as(tensor),
    "other-half": lambda tensor: tensor.bfloat16(),
}
_ALWAYS = "list extra-axis scalar float64"
_FAULTS = {
    "fused_a_gemm": {
        "x": f"{_ALWAYS} none stride grad",
        "weight": f"{_ALWAYS} none device stride short grad other-half",
        "out": f"{_ALWAYS} device stride short grad overlap other-half",
    },
    "sink_attention": {
        "q": f"{_ALWAYS} none stride grad",
        "k": f"{_ALWAYS} none device stride short grad other-half",
        "v": f"{_ALWAYS} none device stride short grad other-half",
        "sinks": f"{_ALWAYS} none device stride short grad",
        "cu_seqlens_q": f"{_ALWAYS} none device stride short",
        "seqlens_k": f"{_ALWAYS} none device stride short",
        "block_table": f"{_ALWAYS} device stride",
        "out": f"{_ALWAYS} device stride short grad overlap other-half",
    },
    "mxfp4_moe": {
        "x": f"{_ALWAYS} none device stride short grad",
        "router_logits": f"{_ALWAYS} none device short grad",
        "out": f"{_ALWAYS} device stride short grad overlap other-half",
    },
}
_BAD_VALUES = {
    "fused_a_gemm": {"backend": ["cudnn", "cuda:0", ["cuda"]]},
    "sink_attention": {
        "window": [0, -1, 2.5, (127, 0)],
        "scale": [float("nan"), -1.0, "0.1"],
        "max_seqlen_q": [-1, None],
        "max_seqlen_k": [-1, 1.5],
    },
    "mxfp4_moe": {
        "experts": [None],
        "top_k": [0, 7, 2.0],
        "alpha": [float("nan"), None],
        "limit": [-1.0, None],
        "activations": ["fp8", "", True, torch.float8_e4m3fn],
    },
}


def bad_calls(op, inputs):
    """Yields (the argument at fault, a label, the arguments), with one fault in each."""
    first = inputs[FIRST_ARGUMENT[op]]
    good = inputs | {"out": expected(op, inputs).to(first.dtype)}
    for name, faults in _FAULTS[op].items():
        for fault in faults.split():
            yield name, fault, inputs | {name: _TENSOR_FAULTS[fault](good[name])}
    for name, values in _BAD_VALUES[op].items():
        for value in values:
            yield name, repr(value), inputs | {name: value}
    in_place = first.flatten()[: good["out"].numel()].view(good["out"].shape)
    yield "out", "in place", inputs | {"out": in_place}
    if op == "fused_a_gemm":
        for fault in f"{_ALWAYS} device stride short grad other-half".split():
            yield "bias", fault, inputs | {"bias": _TENSOR_FAULTS[fault](good["out"][0])}
    if op == "sink_attention":
        narrow = inputs | {name: inputs[name].to(torch.float8_e4m3fn) for name in "kv"}
        yield "v", "16 bits beside 8", narrow | {"v": inputs["v"]}
        yield "k", "e5m2", inputs | {name: inputs[name].to(torch.float8_e5m2) for name in "kv"}
        scales = torch.ones(inputs["k"].shape[2], device=first.device)
        for name in ("k_scale", "v_scale"):
            for value in (scales, 0.5):
                yield name, "a 16-bit cache", inputs | {name: value}
            wrong = [scales.double(), scales[None], scales.repeat(2), _elsewhere(scales)]
            for value in [*wrong, -1.0, float("nan"), "0.5"]:
                yield name, repr(value), narrow | {name: value}
        three_heads = inputs["k"][:, :, :1].expand(-1, -1, 3, -1)
        yield "k", "no divisor", inputs | {"k": three_heads, "v": three_heads}
        yield "block_table", "rows", inputs | {"block_table": inputs["block_table"][:1]}
        one_page = {"k": inputs["k"][:1], "v": inputs["v"][:1], "block_table": None}
        yield "k", "unpaged", inputs | one_page
    if op == "mxfp4_moe":
        ids, weights = ops.reference.route(inputs["router_logits"], 4)
        yield "topk_ids", "both routings", inputs | {"topk_ids": ids, "topk_weights": weights}
        yield "topk_weights", "beside logits", inputs | {"topk_weights": weights}
        routed = inputs | {"router_logits": None, "topk_ids": ids, "topk_weights": weights}
        yield "topk_ids", "float", routed | {"topk_ids": ids.float()}
        yield "topk_ids", "device", routed | {"topk_ids": _elsewhere(ids)}
        yield "topk_weights", "none", routed | {"topk_weights": None}
        yield "topk_weights", "short", routed | {"topk_weights": weights[:, :2]}
        yield "topk_weights", "grad", routed | {"topk_weights": weights.requires_grad_()}


def unnamed_faults(op, inputs, backend):
    """The bad calls that did not end in a ValueError that names the argument."""
    missed = []
    for name, label, arguments in bad_calls(op, inputs):
        try:
            call(op, {"backend": backend} | arguments)
            outcome = "accepted"
        except Exception as error:
            if isinstance(error, ValueError) and f"`{name}`" in str(error):
                continue
            outcome = repr(error)
        missed.append(f"{name} ({label}): {outcome}")
    return missed


def opaque_arguments(op, inputs, backend):
    """What torch.compile passes to torch.ops.archwheel_dispatch.OP."""
    out = expected(op, inputs).to(inputs[FIRST_ARGUMENT[op]].dtype).zero_()
    if op == "fused_a_gemm":
        return inputs["x"], inputs["weight"], out, backend
    if op == "sink_attention":
        names = "q k v sinks cu_seqlens_q seqlens_k block_table max_seqlen_q max_seqlen_k"
        # opcheck compares tensors before and after, and NaN never equals itself.
        inputs = inputs | {name: inputs[name].nan_to_num() for name in "kv"}
        return *(inputs[name] for name in names.split()), 128, 0.125, out, backend
    packed = list(inputs["experts"].tensors)
    return inputs["x"], packed, inputs["router_logits"], None, None, 4, 1.702, 7.0, out, backend
