"""Registration, selection and refusals, through vLLM's own entry points and configuration."""

import pickle

import pytest
import torch
from transformers import LlamaConfig
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.v1.attention import selector
from vllm.v1.attention.backends import registry
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from archwheel.errors import InputError
from archwheel.integrations.vllm import register
from archwheel.integrations.vllm.attention import SinkAttentionBackend
from archwheel.integrations.vllm.moe import ArchwheelMxfp4Config


def select(config, head_size=64, dtype=torch.bfloat16, kv_cache_dtype="auto"):
    selector._cached_get_attn_backend.cache_clear()
    with set_current_vllm_config(config):
        return selector.get_attn_backend(
            head_size, dtype, kv_cache_dtype, has_sink=True, has_sliding_window=True
        )


def test_vllm_finds_the_entry_point_and_gives_gpt_oss_both_parts(configure):
    config = configure()
    assert isinstance(config.quant_config, ArchwheelMxfp4Config)
    assert config.attention_config.backend.get_class() is SinkAttentionBackend


def test_registering_again_changes_nothing(configure):
    register()
    register()
    assert get_quantization_config("gpt_oss_mxfp4") is ArchwheelMxfp4Config
    assert select(configure()) is SinkAttentionBackend


@pytest.mark.parametrize("sm", [(8, 6), (9, 0), (12, 1)], ids=str)
@pytest.mark.parametrize("cache", ["auto", "fp8", "fp8_e4m3"])
def test_the_cuda_platform_selects_the_attention(configure, monkeypatch, sm, cache):
    monkeypatch.setattr(type(current_platform), "sm", sm)
    assert select(configure(kv_cache_dtype=cache), kv_cache_dtype=cache) is SinkAttentionBackend


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"head_size": 96}, "head_size"),
        ({"dtype": torch.float32}, "dtype"),
        ({"kv_cache_dtype": "fp8_e5m2"}, "kv_cache_dtype"),
    ],
)
def test_the_cuda_platform_refuses_a_layer_that_the_op_cannot_serve(configure, layer, reason):
    with pytest.raises(ValueError, match=f"'{reason} not supported"):
        select(configure(), **layer)


def test_a_named_attention_back_end_is_kept_and_may_have_another_cache(configure):
    config = configure(attention_backend="TRITON_ATTN", kv_cache_dtype="fp8_e5m2")
    assert config.attention_config.backend == AttentionBackendEnum.TRITON_ATTN
    assert isinstance(config.quant_config, ArchwheelMxfp4Config)


def test_other_models_are_left_alone(configure, tmp_path):
    LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    config = configure(tmp_path)
    assert config.attention_config.backend is None
    assert not config.additional_config


def test_compiled_graphs_are_not_shared_with_vllms_own_experts(configure):
    ours = configure(attention_backend="TRITON_ATTN")
    stock = pickle.loads(pickle.dumps(ours))
    key = getattr(type(ours), "compile_factors", None) or type(ours).compute_hash  # before 0.34
    assert key(ours) == key(stock)
    del stock.additional_config["archwheel"]
    assert key(ours) != key(stock)


def test_8_bit_activations_are_read_before_any_worker_starts(configure, monkeypatch):
    in_16_bits = configure().additional_config
    monkeypatch.setenv("ARCHWHEEL_MOE_ACTIVATIONS", "mxfp8")
    assert configure().additional_config != in_16_bits
    monkeypatch.setenv("ARCHWHEEL_MOE_ACTIVATIONS", "int3")
    with pytest.raises(Exception, match="ARCHWHEEL_MOE_ACTIVATIONS='int3'"):
        configure()


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"kv_cache_dtype": "fp8_e5m2"}, "--kv-cache-dtype"),
        ({"kv_cache_dtype": "float16"}, "--kv-cache-dtype"),
        ({"tensor_parallel_size": 4, "decode_context_parallel_size": 2}, "--decode-context"),
        ({"prefill_context_parallel_size": 2}, "--prefill-context"),
        ({"tensor_parallel_size": 2, "enable_expert_parallel": True}, "--enable-expert-parallel"),
        ({"data_parallel_size": 2}, "--data-parallel-size"),
        ({"enable_lora": True}, "--enable-lora"),
        ({"cpu_offload_gb": 1}, "--cpu-offload-gb"),
        ({"offload_group_size": 2}, "--offload-group-size"),
        ({"weight_transfer_config": {"backend": "nccl"}}, "--weight-transfer-config"),
        ({"moe_backend": "marlin"}, "--moe-backend"),
        ({"enable_return_routed_experts": True}, "--enable-return-routed-experts"),
    ],
    ids=str,
)
def test_an_unsupported_setting_is_refused_at_start_up(configure, options, flag):
    with pytest.raises(
        ValueError, match=f"archwheel does not support.*{flag}.*unset ARCHWHEEL_VLLM"
    ):
        configure(**options)


def test_batch_invariance_is_refused(configure, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match="archwheel does not support batch invariance"):
        configure()


def test_another_plugins_attention_is_not_displaced(monkeypatch):
    monkeypatch.setitem(registry._ATTN_OVERRIDES, AttentionBackendEnum.CUSTOM, "other.Backend")
    with pytest.raises(InputError, match=r"other\.Backend.*VLLM_PLUGINS=archwheel"):
        register()
