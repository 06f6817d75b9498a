"""vLLM's gpt-oss, with its attention projections and output head on `ops.fused_a_gemm`."""

import torch
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.models import gpt_oss

from archwheel.integrations.projection import project, suits_fused_a

from . import LOG_NAME
from .moe import ArchwheelMxfp4Config

_log = init_logger(LOG_NAME)

_PROJECTIONS = ("qkv_proj", "o_proj", "lm_head")


class GptOssForCausalLM(gpt_oss.GptOssForCausalLM):
    """A subclass, because vLLM asks no quantization config about the head."""

    def __init__(self, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        if not takes_projections(vllm_config):
            return
        layers = [
            layer
            for name, layer in self.named_modules()
            # Another pipeline stage's head is a placeholder with no method.
            if name.rpartition(".")[2] in _PROJECTIONS and hasattr(layer, "quant_method")
        ]
        suited = [layer for layer in layers if suits_fused_a(layer.weight)]
        for layer in suited:
            layer.quant_method = FusedALinearMethod()
        _log.info("archwheel's fused-A takes %d of %d projections.", len(suited), len(layers))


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
