"""Hooks archwheel into vLLM's registries, and into the configuration of a gpt-oss engine."""

import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.models import ModelRegistry
from vllm.model_executor.models.config import MODELS_CONFIG_MAP, GptOssForCausalLMConfig
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

from archwheel.errors import InputError
from archwheel.integrations import FLOAT16_WARNING
from archwheel.integrations.activations import moe_activations

from . import LOG_NAME, TURN_OFF
from .attention import FLOAT8_CACHES, SinkAttentionBackend
from .model import GptOssForCausalLM, takes_norms, takes_projections, takes_rope
from .moe import ArchwheelMxfp4Config

_log = init_logger(LOG_NAME)

# A member added at run time could not be unpickled in a new process, which loads plugins later.
_SLOT = AttentionBackendEnum.CUSTOM


def install() -> None:
    path = ".".join(SinkAttentionBackend.full_cls_name())
    if _SLOT.is_overridden() and _SLOT.get_path() != path:
        raise InputError(
            f"Another plugin has made {_SLOT.get_path()} vLLM's CUSTOM attention back end. "
            f"Leave that plugin out with VLLM_PLUGINS=archwheel, or {TURN_OFF}."
        )
    register_backend(_SLOT, path)
    register_quantization_config(ArchwheelMxfp4Config.get_name())(ArchwheelMxfp4Config)
    ModelRegistry.register_model("GptOssForCausalLM", GptOssForCausalLM)
    MODELS_CONFIG_MAP["GptOssForCausalLM"] = _GptOssOnArchwheel


class _GptOssOnArchwheel(GptOssForCausalLMConfig):
    """Runs once, in the front end, before any worker starts or any weight is read."""

    @staticmethod
    def verify_and_update_config(vllm_config: VllmConfig) -> None:
        GptOssForCausalLMConfig.verify_and_update_config(vllm_config)
        attention = vllm_config.attention_config
        if attention.backend is None:
            attention.backend = _SLOT

        parts, unsupported = [], []
        if attention.backend == _SLOT:
            parts.append("attention")
            unsupported += _unsupported_by_attention(vllm_config)
        if vllm_config.model_config.quantization == ArchwheelMxfp4Config.get_name():
            activations = moe_activations()
            parts.append(f"experts, with {activations} activations" if activations else "experts")
            unsupported += _unsupported_by_experts(vllm_config)
        if parts and envs.VLLM_BATCH_INVARIANT:
            unsupported.append("batch invariance (VLLM_BATCH_INVARIANT)")
        if unsupported:
            raise InputError(
                f"archwheel does not support {'; '.join(unsupported)}. "
                f"Start without that, or {TURN_OFF}."
            )

        # Part of the compile cache's key: vLLM's own experts pad the hidden size, and ours do not.
        if isinstance(extra := vllm_config.additional_config, dict):
            further = {
                "projections": takes_projections,
                "norms and routers": takes_norms,
                "RoPE": takes_rope,
            }
            taken = [part for part, takes in further.items() if takes(vllm_config)]
            vllm_config.additional_config = {**extra, "archwheel": parts + taken}
        if vllm_config.model_config.dtype == torch.float16:
            _log.warning(FLOAT16_WARNING)
        if parts:
            _log.info("archwheel serves gpt-oss's %s.", " and ".join(parts))
        else:
            _log.warning("archwheel is idle: the experts are not MXFP4, and attention is vLLM's.")


def _unsupported_by_attention(config: VllmConfig) -> list[str]:
    cache, parallel = config.cache_config.cache_dtype, config.parallel_config
    caches = ("auto", str(config.model_config.dtype).removeprefix("torch."), *FLOAT8_CACHES)
    settings = {
        f"a KV cache in {cache} (--kv-cache-dtype)": cache not in caches,
        "decode context parallelism (--decode-context-parallel-size)": (
            parallel.decode_context_parallel_size > 1
        ),
    }
    return [setting for setting, in_use in settings.items() if in_use]


def _unsupported_by_experts(config: VllmConfig) -> list[str]:
    parallel, offload = config.parallel_config, config.offload_config
    settings = {
        "expert parallelism (--enable-expert-parallel)": parallel.enable_expert_parallel,
        "data parallelism (--data-parallel-size)": parallel.data_parallel_size > 1,
        "prefill context parallelism (--prefill-context-parallel-size)": (
            parallel.prefill_context_parallel_size > 1
        ),
        "LoRA (--enable-lora)": config.lora_config is not None,
        "offloaded weights (--cpu-offload-gb, --offload-group-size)": (
            offload.uva.cpu_offload_gb > 0 or offload.prefetch.offload_group_size > 0
        ),
        "weight updates (--weight-transfer-config)": config.weight_transfer_config is not None,
        "another MoE kernel (--moe-backend)": config.kernel_config.moe_backend != "auto",
        "returning the routing (--enable-return-routed-experts)": (
            config.aux_output_config.enable_return_routed_experts
        ),
    }
    return [setting for setting, in_use in settings.items() if in_use]
