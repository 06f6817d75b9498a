"""vLLM's gpt-oss, with its attention projections, routers and head on `ops.fused_a_gemm`."""

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.models import gpt_oss

from archwheel.integrations.projection import project, suits_fused_a
from archwheel.ops.gemm import SIZE_MULTIPLE

from . import LOG_NAME
from .moe import ArchwheelMxfp4Config

_log = init_logger(LOG_NAME)

_PROJECTIONS = ("qkv_proj", "o_proj", "router", "lm_head")


class GptOssForCausalLM(gpt_oss.GptOssForCausalLM):
    """A subclass, because vLLM asks no quantization config about the head."""

    def __init__(self, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        if not takes_projections(vllm_config):
            return
        taken = total = 0
        for name, layer in self.named_modules():
            kind = name.rpartition(".")[2]
            # Another pipeline stage's head is a placeholder with no method.
            if kind not in _PROJECTIONS or not hasattr(layer, "quant_method"):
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


class FusedALinearMethod(UnquantizedLinearMethod):
    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        """The op reads the weight as it was loaded."""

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
