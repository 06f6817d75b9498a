"""gpt-oss's MoE block, with its experts kept 4-bit and run by `ops.mxfp4_moe`."""

from typing import Any

import torch
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssTopKRouter

from archwheel import ops
from archwheel.errors import InputError
from archwheel.integrations.activations import moe_activations
from archwheel.ops.experts import TENSOR_NAMES
from archwheel.ops.packing import BLOCK, BLOCK_BYTES


class MoeBlock(torch.nn.Module):
    """Stands in for `GptOssMLP`, under the same parameter names."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.router = _LogitsOnlyRouter(config)
        self.experts = PackedExperts(config)

    def forward(self, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = hidden_states.reshape(-1, hidden_states.shape[-1]).contiguous()
        (router_logits,) = self.router(tokens)
        return self.experts(tokens, router_logits).view(hidden_states.shape), router_logits


class _LogitsOnlyRouter(GptOssTopKRouter):
    """The op does the top-k. `output_router_logits` records this class's first output."""

    def forward(self, hidden_states: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.nn.functional.linear(hidden_states, self.weight, self.bias),)


class PackedExperts(torch.nn.Module):
    """Holds the checkpoint's tensors until `pack`, then the packed ones.

    Its state dict has the checkpoint's layout throughout, so what is saved loads anywhere.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.top_k: int = config.num_experts_per_tok
        self.alpha: float = getattr(config, "swiglu_alpha", 1.702)
        self.limit: float = getattr(config, "swiglu_limit", 7.0)
        self.activations = moe_activations()
        self.is_packed = False
        self.checkpoint_shapes = _checkpoint_shapes(config)
        for name, shape in self.checkpoint_shapes.items():
            dtype = torch.get_default_dtype() if name.endswith("_bias") else torch.uint8
            self.register_buffer(name, torch.empty(shape, dtype=dtype))

    def forward(self, tokens: torch.Tensor, router_logits: torch.Tensor) -> torch.Tensor:
        return ops.mxfp4_moe(
            tokens,
            self._packed(),
            router_logits=router_logits,
            top_k=self.top_k,
            alpha=self.alpha,
            limit=self.limit,
            activations=self.activations,
        )

    def pack(self, prefix: str) -> None:
        # transformers leaves a tensor that the checkpoint lacks uninitialised, with a warning.
        loaded = {
            prefix + name: tensor
            for name, tensor in self.named_buffers()
            if getattr(tensor, "_is_hf_initialized", False)
        }
        experts = self._from_checkpoint(loaded, prefix, device=None)
        for name in self.checkpoint_shapes:
            delattr(self, name)
        for name, tensor in zip(TENSOR_NAMES, experts.tensors, strict=True):
            self.register_buffer(name, tensor)
        self.is_packed = True

    def _packed(self) -> ops.Mxfp4Experts:
        # Made per call, because `.to()` replaces the buffers.
        return ops.Mxfp4Experts(*(getattr(self, name) for name in TENSOR_NAMES))

    def _from_checkpoint(
        self, tensors: dict[str, torch.Tensor], prefix: str, device: torch.device | None
    ) -> ops.Mxfp4Experts:
        for name, shape in self.checkpoint_shapes.items():
            tensor = tensors.get(prefix + name)
            if tensor is None or tensor.shape != shape:
                found = "none" if tensor is None else list(tensor.shape)
                raise InputError(
                    f"config.json calls for an MXFP4 tensor {prefix}{name} of shape {list(shape)}, "
                    f"but the checkpoint has {found}. Download the checkpoint again."
                )
        ordered = (tensors[prefix + name] for name in self.checkpoint_shapes)
        return ops.Mxfp4Experts.from_checkpoint(*ordered, device=device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not self.is_packed:
            super()._save_to_state_dict(destination, prefix, keep_vars)
            return
        # On the CPU, because a second copy of every expert may not fit on the GPU.
        tensors = self._packed().to_checkpoint()
        for name, tensor in zip(self.checkpoint_shapes, tensors, strict=True):
            destination[prefix + name] = tensor.cpu()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if self.is_packed and any(key.startswith(prefix) for key in state_dict):
            experts = self._from_checkpoint(state_dict, prefix, self._packed().device)
            state_dict = {prefix + name: getattr(experts, name) for name in TENSOR_NAMES}
        super()._load_from_state_dict(state_dict, prefix, *args)


def _checkpoint_shapes(config: Any) -> dict[str, tuple[int, ...]]:
    """In the order that `Mxfp4Experts.from_checkpoint` takes them."""
    experts, hidden, inner = config.num_local_experts, config.hidden_size, config.intermediate_size
    shapes: dict[str, tuple[int, ...]] = {}
    for name, rows, columns in (("gate_up_proj", 2 * inner, hidden), ("down_proj", hidden, inner)):
        shapes[f"{name}_blocks"] = (experts, rows, columns // BLOCK, BLOCK_BYTES)
        shapes[f"{name}_scales"] = (experts, rows, columns // BLOCK)
        shapes[f"{name}_bias"] = (experts, rows)
    return shapes
