"""vLLM's gpt-oss, with its projections on `ops.fused_a_gemm` and fewer stops between kernels."""

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.models import gpt_oss

from archwheel.integrations.projection import project, suits_fused_a
from archwheel.ops.gemm import SIZE_MULTIPLE

from . import LOG_NAME
from .attention import SinkAttentionImpl
from .moe import ArchwheelMxfp4Config
from .norm import OverlappingNorm, RoutedMlp, RoutingNorm

_log = init_logger(LOG_NAME)

_PROJECTIONS = ("qkv_proj", "o_proj", "lm_head")


class GptOssForCausalLM(gpt_oss.GptOssForCausalLM):
    """A subclass, because vLLM asks no quantization config about the head."""

    def __init__(self, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        if takes_projections(vllm_config):
            routers = () if takes_norms(vllm_config) else ("router",)
            self._give_to_fused_a((*_PROJECTIONS, *routers))
        for block in self.model.layers:
            if not isinstance(block, gpt_oss.TransformerBlock):  # another pipeline stage's
                continue
            if takes_norms(vllm_config):
                _replace_norms(block)
            if takes_rope(vllm_config) and isinstance(block.attn.attn.impl, SinkAttentionImpl):
                block.attn.rotary_emb = RopeInTheCacheWriter(block.attn)

    def _give_to_fused_a(self, kinds: tuple[str, ...]) -> None:
        taken = total = 0
        for name, layer in self.named_modules():
            kind = name.rpartition(".")[2]
            # Another pipeline stage's head is a placeholder with no method.
            if kind not in kinds or not hasattr(layer, "quant_method"):
                continue
            total += 1
            is_router = kind == "router"
            if suits_fused_a(_padded(layer.weight) if is_router else layer.weight):
                layer.quant_method = PaddedRouterMethod() if is_router else FusedALinearMethod()
                taken += 1
        _log.info("archwheel's fused-A takes %d of %d projections.", taken, total)


def takes_projections(config: VllmConfig) -> bool:
    """An MXFP4 checkpoint's are 16-bit, and `--linear-backend` asks for one of vLLM's kernels."""
    is_mxfp4: bool = config.model_config.quantization == ArchwheelMxfp4Config.get_name()
    return is_mxfp4 and config.kernel_config.linear_backend == "auto"


def takes_norms(config: VllmConfig) -> bool:
    """With more ranks, vLLM joins each norm to the all-reduce ahead of it."""
    return takes_projections(config) and config.parallel_config.tensor_parallel_size == 1


def takes_rope(config: VllmConfig) -> bool:
    """It needs each batch's positions, which not every release keeps current for a draft model."""
    return getattr(config.speculative_config, "method", None) != "draft_model"


def _replace_norms(block: gpt_oss.TransformerBlock) -> None:
    first, router = block.input_layernorm, block.mlp.router
    block.input_layernorm = OverlappingNorm(first.hidden_size, first.variance_epsilon)
    router.quant_method = UnpackedLinearMethod()
    block.post_attention_layernorm = RoutingNorm(block.post_attention_layernorm, router)
    block.mlp = RoutedMlp(block.mlp)


class RopeInTheCacheWriter(torch.nn.Module):
    """Stands in the place of a layer's RoPE, and hands it to that layer's attention."""

    def __init__(self, attention: gpt_oss.OAIAttention) -> None:
        super().__init__()
        # Still a part of the model, so that vLLM restores its table after sleeping.
        self.rope = attention.attn.impl.rope = attention.rotary_emb

    def forward(
        self, positions: torch.Tensor, query: torch.Tensor, key: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return query, key


class UnpackedLinearMethod(UnquantizedLinearMethod):
    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        """Our kernels read the weight as it was loaded."""


class FusedALinearMethod(UnpackedLinearMethod):
    def apply(
        self, layer: torch.nn.Linear, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        # vLLM compiles one graph for every batch size, so the op, not this, counts the rows.
        return project(x, layer.weight, bias)


class PaddedRouterMethod(FusedALinearMethod):
    """Fills 32 experts out to the op's 64 rows, since cuBLAS needs two kernels for them."""

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        for parameter in layer.parameters():
            parameter.data = _padded(parameter.data)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return super().apply(layer, x, bias)[..., : layer.output_size]


def _padded(rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([rows, rows.new_zeros(-len(rows) % SIZE_MULTIPLE, *rows.shape[1:])])
