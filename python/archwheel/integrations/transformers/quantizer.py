"""Steers `from_pretrained`: the experts load as the bytes they are, and are then packed."""

import warnings
from typing import Any

import torch
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP
from transformers.quantizers import HfQuantizer
from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer

from archwheel.errors import InputError
from archwheel.integrations import FLOAT16_WARNING

from .attention import NAME
from .experts import MoeBlock, PackedExperts
from .linear import use_fused_a

_USE_STOCK = "call archwheel.integrations.transformers.disable() to load it without archwheel"


def choose_quantizer(config: Any, *, pre_quantized: bool = True, **options: Any) -> HfQuantizer:
    """Dequantizing on request, and quantizing while loading, stay with transformers."""
    ours = pre_quantized and not config.dequantize
    quantizer = ArchwheelQuantizer if ours else Mxfp4HfQuantizer
    return quantizer(config, pre_quantized=pre_quantized, **options)


class ArchwheelQuantizer(HfQuantizer):
    is_compileable = True
    is_trainable = False

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        """Called again once a map such as "auto" is worked out."""
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise InputError(
                "device_map offloads part of the model to the CPU or disk, which archwheel does "
                f"not support. Give it more GPU memory, or {_USE_STOCK}."
            )

    def update_attn_implementation(self, config: Any) -> Any:
        """The one hook that sees the config before the model is built."""
        if config.model_type != "gpt_oss":
            raise InputError(f"archwheel runs gpt-oss, not {config.model_type}; {_USE_STOCK}.")
        if getattr(config, "distributed_config", None) is not None:
            raise InputError(
                "archwheel does not support transformers' tensor or expert parallelism. "
                f'Spread the layers with device_map="auto", use vLLM, or {_USE_STOCK}.'
            )
        if config._attn_implementation is None:
            config._attn_implementation = NAME
        return config

    # That hook's place in older releases.
    update_tp_plan = update_attn_implementation

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        for name, module in list(model.named_modules()):
            if isinstance(module, GptOssMLP):
                with torch.device("meta"):
                    model.set_submodule(name, MoeBlock(model.config))
        use_fused_a(model)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        # One layer at a time, so that only one is ever held twice.
        for name, module in model.named_modules():
            if isinstance(module, PackedExperts):
                module.pack(f"{name}.")
        # The ops have no backward pass; this lets `model(tokens)` work outside torch.no_grad().
        model.requires_grad_(False)
        if model.dtype == torch.float16:
            warnings.warn(FLOAT16_WARNING, stacklevel=2)
