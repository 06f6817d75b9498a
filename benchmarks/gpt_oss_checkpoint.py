"""Random gpt-oss checkpoints, with the released ones' tensor names, shapes and dtypes."""

import argparse
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

_BLOCK = 32
_FP4_RMS = 2.93  # of uniformly random nibbles


@dataclass(frozen=True)
class Dimensions:
    """Named as in config.json. The defaults are gpt-oss-20b's."""

    num_hidden_layers: int = 24
    hidden_size: int = 2880
    intermediate_size: int = 2880
    num_local_experts: int = 32
    num_experts_per_tok: int = 4
    num_attention_heads: int = 64
    num_key_value_heads: int = 8
    head_dim: int = 64
    sliding_window: int = 128
    vocab_size: int = 201088


# Three blocks of intermediate channels, so that two ranks get unequal shards.
TINY = Dimensions(
    num_hidden_layers=2,
    hidden_size=128,
    intermediate_size=96,
    num_local_experts=8,
    num_attention_heads=4,
    num_key_value_heads=2,
    sliding_window=8,
    vocab_size=256,
)


def write_checkpoint(folder: Path, size: Dimensions, device: str = "cpu") -> None:
    """One shard a layer, written by threads while the next is drawn."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = _RandomWeights(size, device)
    shards = size.num_hidden_layers + 1
    weight_map: dict[str, str] = {}
    with ThreadPoolExecutor(max_workers=8) as pool:
        writes = []
        for shard in range(shards):
            tensors = weights.layer(shard - 1) if shard else weights.outside_layers()
            name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
            weight_map |= dict.fromkeys(tensors, name)
            writes.append(pool.submit(save_file, tensors, folder / name, {"format": "pt"}))
        for write in writes:
            write.result()
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(_config(size), indent=2))


def _config(size: Dimensions) -> dict[str, object]:
    kinds = ("sliding_attention", "full_attention")
    return {
        **asdict(size),
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "attention_bias": True,
        "layer_types": [kinds[layer % 2] for layer in range(size.num_hidden_layers)],
        "max_position_embeddings": 131072,
        "pad_token_id": 0,
        "quantization_config": {
            "quant_method": "mxfp4",
            "modules_to_not_convert": [
                "model.layers.*.self_attn",
                "model.layers.*.mlp.router",
                "model.embed_tokens",
                "lm_head",
            ],
        },
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 32.0,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "original_max_position_embeddings": 4096,
            "truncate": False,
        },
        "swiglu_limit": 7.0,
        "tie_word_embeddings": False,
    }


class _RandomWeights:
    """Scaled so that attention, sinks, experts and every bias each move the logits."""

    def __init__(self, size: Dimensions, device: str) -> None:
        self.size = size
        self.device = device
        self.generator = torch.Generator(device).manual_seed(0)

    def outside_layers(self) -> dict[str, torch.Tensor]:
        vocab, hidden = self.size.vocab_size, self.size.hidden_size
        return {
            "model.embed_tokens.weight": self._normal(vocab, hidden),
            "model.norm.weight": self._normal(hidden, mean=1, std=0.1),
            "lm_head.weight": self._normal(vocab, hidden, std=hidden**-0.5),
        }

    def layer(self, index: int) -> dict[str, torch.Tensor]:
        size = self.size
        hidden, inner = size.hidden_size, size.intermediate_size
        queries = size.num_attention_heads * size.head_dim
        keys = size.num_key_value_heads * size.head_dim
        tensors = {
            "input_layernorm.weight": self._normal(hidden, mean=1, std=0.1),
            "post_attention_layernorm.weight": self._normal(hidden, mean=1, std=0.1),
            "self_attn.sinks": self._normal(size.num_attention_heads, mean=3),
            **self._linear("self_attn.q_proj", queries, hidden),
            **self._linear("self_attn.k_proj", keys, hidden),
            **self._linear("self_attn.v_proj", keys, hidden),
            **self._linear("self_attn.o_proj", hidden, queries),
            **self._linear("mlp.router", size.num_local_experts, hidden),
            **self._experts("mlp.experts.gate_up_proj", 2 * inner, hidden, gain=2),
            **self._experts("mlp.experts.down_proj", hidden, inner, gain=0.05),
        }
        return {f"model.layers.{index}.{name}": tensor for name, tensor in tensors.items()}

    def _linear(self, name: str, rows: int, columns: int) -> dict[str, torch.Tensor]:
        return {
            f"{name}.weight": self._normal(rows, columns, std=columns**-0.5),
            f"{name}.bias": self._normal(rows, std=0.1),
        }

    def _experts(self, name: str, rows: int, columns: int, gain: float) -> dict[str, torch.Tensor]:
        blocks = (self.size.num_local_experts, rows, columns // _BLOCK)
        exponent = 127 + round(math.log2(gain / (_FP4_RMS * math.sqrt(columns))))
        return {
            f"{name}_blocks": self._bytes(0, 256, *blocks, _BLOCK // 2),
            f"{name}_scales": self._bytes(exponent - 1, exponent + 2, *blocks),
            f"{name}_bias": self._normal(*blocks[:2], std=max(0.2, gain / 2)),
        }

    def _normal(self, *shape: int, mean: float = 0, std: float = 1) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=torch.bfloat16, device=self.device)
        return tensor.normal_(mean, std, generator=self.generator)

    def _bytes(self, low: int, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(
            low, high, shape, dtype=torch.uint8, device=self.device, generator=self.generator
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a toy gpt-oss checkpoint.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if folder.is_file() or any(folder.glob("*")):
        parser.error(f"{folder} is in use; name a new or empty folder")
    write_checkpoint(folder, TINY)
