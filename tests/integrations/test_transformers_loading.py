"""What `enable` does to `from_pretrained` and `save_pretrained`."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, LlamaConfig, Mxfp4Config
from transformers.distributed import DistributedConfig

from archwheel.errors import InputError, ToolchainError
from archwheel.integrations import transformers as integration
from archwheel.integrations.transformers.experts import PackedExperts
from benchmarks.gpt_oss_checkpoint import TINY
from tests.integrations.gpt_oss import left_padded, load_ours, load_stock

TOKENS = left_padded(12)["input_ids"]


def stored_tensors(folder):
    shards = map(load_file, folder.glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def has_packed_experts(model):
    return any(isinstance(module, PackedExperts) for module in model.modules())


@pytest.fixture
def enabled():
    integration.enable()
    yield
    integration.disable()


def test_two_lines_select_both_ops_and_fetch_no_kernel(checkpoint, enabled, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", pytest.fail)
    integration.enable()
    model, report = AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert model.config._attn_implementation == "archwheel"
    assert has_packed_experts(model)
    assert not any(report.values())


def test_float16_comes_with_a_warning(checkpoint, recwarn):
    load_ours(checkpoint, dtype=torch.bfloat16)
    assert not [each for each in recwarn if "overflow" in str(each.message)]
    with pytest.warns(UserWarning, match="can overflow float16"):
        load_ours(checkpoint, dtype=torch.float16)


def test_experts_stay_four_bit_throughout_loading(checkpoint, monkeypatch):
    class LargestFloatTensor(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            for tensor in tree_leaves(result):
                if torch.is_tensor(tensor) and tensor.is_floating_point() and not tensor.is_meta:
                    self.size = max(self.size, tensor.numel())
            return result

    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # the mode sees only its own thread
    smaller_matrix = TINY.num_local_experts * TINY.hidden_size * TINY.intermediate_size
    with LargestFloatTensor() as ours:
        model = load_ours(checkpoint)
    with LargestFloatTensor() as stock:
        load_stock(checkpoint)
    assert ours.size < smaller_matrix <= stock.size
    stored_bytes = sum(tensor.nbytes for tensor in stored_tensors(checkpoint).values())
    assert model.get_memory_footprint() < 1.05 * stored_bytes


def test_disable_and_an_explicit_dequantize_give_the_stock_model(checkpoint):
    assert not has_packed_experts(
        load_ours(checkpoint, quantization_config=Mxfp4Config(None, True))
    )
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    assert not has_packed_experts(model)
    assert model.config._attn_implementation == "eager"


def test_the_base_model_loads_too(checkpoint, enabled):
    hidden = AutoModel.from_pretrained(checkpoint, device_map="cpu")(TOKENS).last_hidden_state
    assert torch.equal(hidden, load_ours(checkpoint).model(TOKENS).last_hidden_state)


def test_a_loaded_model_can_be_cast(checkpoint):
    cast = load_ours(checkpoint).to(torch.float32)
    assert torch.equal(
        cast(TOKENS).logits, load_ours(checkpoint, dtype=torch.float32)(TOKENS).logits
    )


@pytest.mark.parametrize("max_shard_size", ["5GB", "100KB"])
def test_save_pretrained_writes_the_checkpoint_back(checkpoint, tmp_path, max_shard_size):
    model = load_ours(checkpoint)
    model.save_pretrained(tmp_path, max_shard_size=max_shard_size)
    torch.testing.assert_close(stored_tensors(tmp_path), stored_tensors(checkpoint), atol=0, rtol=0)
    assert "archwheel" not in (tmp_path / "config.json").read_text()
    assert torch.equal(load_ours(tmp_path)(TOKENS).logits, model(TOKENS).logits)
    assert torch.equal(load_stock(tmp_path)(TOKENS).logits, load_stock(checkpoint)(TOKENS).logits)


def test_load_state_dict_takes_the_checkpoints_layout(checkpoint):
    model = load_ours(checkpoint)
    before = model(TOKENS).logits
    tensors = stored_tensors(checkpoint)
    name = "model.layers.0.mlp.experts.down_proj_scales"
    model.load_state_dict({**tensors, name: tensors[name] + 1})
    assert not torch.equal(model(TOKENS).logits, before)
    model.load_state_dict(tensors)
    model.load_state_dict({"lm_head.weight": tensors["lm_head.weight"]}, strict=False)
    assert torch.equal(model(TOKENS).logits, before)


@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_damaged_expert_tensor_is_refused_by_name(checkpoint, tmp_path, damage):
    tensors = stored_tensors(checkpoint)
    name = "model.layers.1.mlp.experts.down_proj_scales"
    scales = tensors.pop(name)
    if damage == "cut short":
        tensors[name] = scales[:-1]
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(checkpoint / "config.json", tmp_path)
    with pytest.raises(InputError, match=name):
        load_ours(tmp_path, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("places", ["auto", {"": "cpu", "model.layers.1": "disk"}], ids=str)
def test_offloading_is_refused(checkpoint, tmp_path, places):
    with pytest.raises(InputError, match="offloads part of the model"):
        load_ours(
            checkpoint, device_map=places, max_memory={"cpu": "600KB"}, offload_folder=tmp_path
        )


def test_another_model_cannot_use_the_attention(enabled):
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    with pytest.raises(InputError, match="LlamaAttention has no sinks"):
        AutoModel.from_config(config, attn_implementation="archwheel")(TOKENS)


def test_another_mxfp4_model_is_refused(tmp_path):
    LlamaConfig(quantization_config={"quant_method": "mxfp4"}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"runs gpt-oss, not llama.*disable\(\)"):
        load_ours(tmp_path)


def test_transformers_own_parallelism_is_refused(checkpoint):
    config = AutoConfig.from_pretrained(checkpoint)
    config.distributed_config = DistributedConfig(tp_size=2)
    with pytest.raises(InputError, match="tensor or expert parallelism"):
        load_ours(checkpoint, config=config)


def test_an_old_transformers_is_refused(pretend_installed):
    pretend_installed("transformers", "5.9.0")
    with pytest.raises(ToolchainError, match=r"5\.9\.0 is older than 5\.17.*pip install"):
        integration.enable()
