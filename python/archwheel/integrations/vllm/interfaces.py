"""What the plugin uses of vLLM's internals, to judge a release that is newer than its tests."""

import inspect
from collections.abc import Iterator
from pkgutil import resolve_name

_BACKEND = "vllm.v1.attention.backend"
_REGISTRY = "vllm.v1.attention.backends.registry"
_LAYERS = "vllm.model_executor.layers"
_MODELS = "vllm.model_executor.models"

# By owner. A name alone must exist. A function must have exactly these parameters; after `...`,
# which marks one that the plugin only calls, it may have further optional ones.
_USED = {
    f"{_BACKEND}:AttentionBackend": (
        "forward_includes_kv_cache_update",
        "supported_kv_cache_dtypes",
        "full_cls_name(...)",
        "get_name()",
        "get_impl_cls()",
        "get_builder_cls()",
        "get_supported_kernel_block_sizes(kv_cache_spec)",
        "get_supported_head_sizes()",
        "supports_sink()",
        "supports_sliding_window()",
        "supports_device_cpu_query_lens_mismatch()",
    ),
    f"{_BACKEND}:AttentionImpl": (
        "__init__(num_heads, head_size, scale, num_kv_heads, alibi_slopes, sliding_window, "
        "kv_cache_dtype, logits_soft_cap, attn_type, kv_sharing_target_layer_name)",
        "forward(layer, query, key, value, kv_cache, attn_metadata, output, output_scale, "
        "output_block_scale)",
    ),
    # The base class does not declare this hook, so one of vLLM's own back ends stands for it.
    "vllm.v1.attention.backends.triton_attn:TritonAttentionImpl": (
        "do_kv_cache_update(layer, key, value, kv_cache, slot_mapping)",
    ),
    f"{_BACKEND}:AttentionMetadataBuilder": (
        "_cudagraph_support",
        "build(common_prefix_len, common_attn_metadata, fast_build)",
        "build_for_cudagraph_capture(common_attn_metadata)",
    ),
    f"{_BACKEND}:CommonAttentionMetadata": (
        "block_table_tensor",
        "causal",
        "max_query_len",
        "max_seq_len",
        "num_actual_tokens",
        "positions",
        "query_start_loc",
        "replace",
        "seq_lens",
        "slot_mapping",
    ),
    _REGISTRY: ("register_backend(backend, class_path, ...)",),
    f"{_REGISTRY}:AttentionBackendEnum": ("CUSTOM", "get_path", "is_overridden"),
    f"{_LAYERS}.fused_moe:FusedMoEMethodBase": ("__init__(moe, ...)",),
    f"{_LAYERS}.quantization.mxfp4:GptOssMxfp4Config": ("_make_moe_method(moe)",),
    f"{_LAYERS}.quantization.mxfp4:GptOssMxfp4MoEMethod": (
        "has_unpadded_output",
        "is_monolithic",
        "skip_forward_padding",
        "apply_monolithic(layer, x, router_logits, input_ids)",
        "get_fused_moe_quant_config(layer)",
        "maybe_roundup_sizes(hidden_size, intermediate_size_per_partition, act_dtype, "
        "moe_parallel_config)",
        "process_weights_after_loading(layer)",
    ),
    f"{_LAYERS}.linear:UnquantizedLinearMethod": (
        "__init__(...)",
        "apply(layer, x, bias)",
        "process_weights_after_loading(layer)",
    ),
    f"{_LAYERS}.layernorm:RMSNorm": (
        "__init__(hidden_size, eps, ...)",
        "forward_native(x, residual)",
    ),
    f"{_LAYERS}.rotary_embedding:RotaryEmbedding": ("forward_native(positions, query, key)",),
    f"{_MODELS}.gpt_oss": ("OAIAttention",),
    f"{_MODELS}.gpt_oss:TransformerBlock": ("forward(hidden_states, positions, residual)",),
    f"{_MODELS}.gpt_oss:MLPBlock": ("forward(x)",),
    f"{_MODELS}:ModelRegistry": ("register_model(model_arch, model_cls, ...)",),
    f"{_MODELS}.gpt_oss:GptOssForCausalLM": ("__init__(vllm_config, prefix)",),
    f"{_MODELS}.config:GptOssForCausalLMConfig": ("verify_and_update_config(vllm_config)",),
    "vllm.envs": ("VLLM_BATCH_INVARIANT",),
    "vllm.config:VllmConfig": (
        "additional_config",
        "lora_config",
        "speculative_config",
        "weight_transfer_config",
    ),
    "vllm.config:AttentionConfig": ("backend",),
    "vllm.config:CacheConfig": ("cache_dtype",),
    "vllm.config:KernelConfig": ("linear_backend", "moe_backend"),
    "vllm.config:ParallelConfig": (
        "data_parallel_size",
        "decode_context_parallel_size",
        "enable_expert_parallel",
        "prefill_context_parallel_size",
        "tensor_parallel_size",
    ),
    "vllm.config.aux_output:AuxOutputConfig": ("enable_return_routed_experts",),
    "vllm.config.offload:UVAOffloadConfig": ("cpu_offload_gb",),
    "vllm.config.offload:PrefetchOffloadConfig": ("offload_group_size",),
}

_SUBCLASSES = (
    "attention:SinkAttentionBackend",
    "attention:SinkAttentionImpl",
    "attention:SinkAttentionMetadataBuilder",
    "model:FusedALinearMethod",
    "moe:ArchwheelMoEMethod",
    "moe:ArchwheelMxfp4Config",
    "setup:_GptOssOnArchwheel",
)


def changes() -> list[str]:
    """Empty if the installed vLLM has all that the plugin uses, as the tested releases do."""
    try:
        return [*_changed_members(), *_new_duties()]
    except (ImportError, AttributeError) as error:
        return [str(error)]


def _changed_members() -> Iterator[str]:
    for path, members in _USED.items():
        owner = resolve_name(path)
        for member in members:
            name, is_function, parameters = member.removesuffix(")").partition("(")
            if not hasattr(owner, name) and name not in getattr(owner, "__dataclass_fields__", ()):
                yield f"{path}.{name} is gone"
            elif is_function and not _takes(getattr(owner, name), parameters):
                yield f"{path}.{name} no longer takes ({parameters})"


def _takes(function: object, parameters: str) -> bool:
    if not callable(function):
        return False
    expected = [name for name in parameters.split(", ") if name not in ("", "...")]
    found = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if parameters.endswith("..."):
        further = found[len(expected) :]
        found[len(expected) :] = [each for each in further if each.default is each.empty]
    return [each.name for each in found] == expected


def _new_duties() -> Iterator[str]:
    for path in _SUBCLASSES:
        subclass = resolve_name(f"{__package__}.{path}")
        for name in sorted(getattr(subclass, "__abstractmethods__", ())):
            yield f"{subclass.__base__.__name__}.{name} must now be implemented"
