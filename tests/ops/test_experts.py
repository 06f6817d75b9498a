"""Packing keeps every weight, and shards partition a layer."""

import pytest
import torch

from archwheel.ops import packing
from archwheel.ops.experts import Mxfp4Experts, shard_channels

MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def checkpoint(experts=2, hidden=96, intermediate=160, scales=(110, 135)):
    generator = torch.Generator().manual_seed(hidden + intermediate)
    tensors = {}
    for name, rows, columns in (
        ("gate_up", 2 * intermediate, hidden),
        ("down", hidden, intermediate),
    ):
        shape = (experts, rows, columns // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), generator=generator).byte()
        tensors[f"{name}_scales"] = torch.randint(*scales, shape, generator=generator).byte()
        tensors[f"{name}_bias"] = torch.randn(shape[:2], generator=generator).bfloat16()
    return tensors


def dense(tensors, name):
    blocks = tensors[f"{name}_blocks"].long()
    values = torch.tensor(MAGNITUDES + [-value for value in MAGNITUDES], dtype=torch.float64)
    codes = values[torch.stack([blocks & 15, blocks >> 4], dim=-1).flatten(-2)]
    scales = 2.0 ** (tensors[f"{name}_scales"].double() - 127)
    return (codes * scales[..., None]).flatten(-2).float()


@pytest.mark.parametrize(("hidden", "intermediate"), [(32, 32), (96, 160), (224, 32)])
@pytest.mark.parametrize("scales", [(110, 135), (0, 255), (0, 3), (250, 256)])
def test_unpacking_gives_the_checkpoints_weights(hidden, intermediate, scales):
    tensors = checkpoint(3, hidden, intermediate, scales)
    experts = Mxfp4Experts.from_checkpoint(**tensors)
    assert torch.equal(experts.unpack(torch.arange(3))[0], dense(tensors, "gate_up"))
    assert torch.equal(experts.unpack(2)[2], dense(tensors, "down")[2])


def test_packing_in_steps_changes_nothing(monkeypatch):
    whole = Mxfp4Experts.from_checkpoint(**checkpoint())
    monkeypatch.setattr(packing, "_STEP_BYTES", 5000)
    stepped = Mxfp4Experts.from_checkpoint(**checkpoint())
    assert all(map(torch.equal, whole.tensors, stepped.tensors))


def test_a_block_of_zeros_does_not_set_its_rows_exponent():
    tensors = checkpoint(scales=(60, 61))
    tensors["down_blocks"][:, :, 1] = 0x80
    tensors["down_scales"][:, :, 1] = 200
    experts = Mxfp4Experts.from_checkpoint(**tensors)
    assert (experts.down_exponents == 60).all()
    assert torch.equal(experts.unpack(0)[2], dense(tensors, "down")[0])


def test_the_checkpoint_comes_back_byte_for_byte():
    tensors = checkpoint(scales=(0, 255))
    tensors["down_blocks"][:, :, 1] = 0x80
    tensors["gate_up_blocks"][:, 5] = 0
    restored = Mxfp4Experts.from_checkpoint(**tensors).to_checkpoint()
    assert all(map(torch.equal, restored, tensors.values()))


def test_gpt_oss_shards_are_whole_blocks():
    assert [len(shard_channels(2880, rank, 4)) for rank in range(4)] == [736, 736, 736, 672]


@pytest.mark.parametrize("world_size", [2, 3, 4, 8])
def test_shards_partition_the_layer(world_size):
    tensors = checkpoint()
    shards = [
        Mxfp4Experts.from_checkpoint(**tensors, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    gate_up = torch.cat([shard.unpack(1)[0] for shard in shards])
    down = torch.cat([shard.unpack(1)[2] for shard in shards], dim=1)
    assert torch.equal(gate_up, dense(tensors, "gate_up")[1])
    assert torch.equal(down, dense(tensors, "down")[1])
    assert torch.equal(torch.cat([s.gate_up_bias for s in shards], 1), tensors["gate_up_bias"])
    assert torch.equal(shards[0].down_bias, tensors["down_bias"])
    assert not any(shard.down_bias.any() for shard in shards[1:])


@pytest.mark.parametrize(("hidden", "intermediate"), [(2880, 736), (2880, 32), (64, 32)])
def test_packed_size_is_within_five_percent(hidden, intermediate):
    tensors = checkpoint(1, hidden, intermediate)
    experts = Mxfp4Experts.from_checkpoint(**tensors)
    held = sum(tensor.untyped_storage().nbytes() for tensor in experts.tensors)
    assert held == experts.nbytes <= 1.05 * sum(tensor.nbytes for tensor in tensors.values())


def test_parameters_strided_tensors_and_torchs_own_small_floats_are_accepted():
    tensors = checkpoint()
    expected = Mxfp4Experts.from_checkpoint(**tensors)
    tensors["gate_up_blocks"] = tensors["gate_up_blocks"].view(torch.float4_e2m1fn_x2)
    tensors["gate_up_scales"] = tensors["gate_up_scales"].view(torch.float8_e8m0fnu)
    for name in ("down_blocks", "down_scales", "gate_up_bias"):
        tensors[name] = tensors[name].mT.contiguous().mT
    tensors["down_bias"] = torch.nn.Parameter(tensors["down_bias"])
    experts = Mxfp4Experts.from_checkpoint(**tensors)
    assert all(map(torch.equal, expected.tensors, experts.tensors))
    assert all(tensor.is_contiguous() and not tensor.requires_grad for tensor in experts.tensors)


def test_moving_keeps_sizes_and_refuses_a_dtype():
    experts = Mxfp4Experts.from_checkpoint(**checkpoint()).to("meta")
    assert all(tensor.is_meta for tensor in experts.tensors)
    assert (experts.num_experts, experts.hidden_size, experts.intermediate_size) == (2, 96, 160)
    with pytest.raises(TypeError, match="must be a device"):
        experts.to(torch.float16)


def test_unpacking_traces_as_one_graph():
    experts = Mxfp4Experts.from_checkpoint(**checkpoint())
    traced = torch.compile(lambda held: held.unpack(1)[2], fullgraph=True, backend="eager")
    assert torch.equal(traced(experts), experts.unpack(1)[2])


@pytest.mark.parametrize("name", list(checkpoint()))
@pytest.mark.parametrize("spoil", [lambda t: t[:, :-1], lambda t: t[0], torch.Tensor.long, list])
def test_a_wrong_tensor_is_named(name, spoil):
    tensors = checkpoint()
    tensors[name] = spoil(tensors[name])
    with pytest.raises((TypeError, ValueError), match=f"^`{name}` must"):
        Mxfp4Experts.from_checkpoint(**tensors)


@pytest.mark.parametrize(
    ("rank", "world_size", "name"), [(2, 2, "rank"), (-1, 2, "rank"), (0, 0, "world_size")]
)
def test_a_wrong_rank_is_named(rank, world_size, name):
    with pytest.raises(ValueError, match=f"^`{name}` must"):
        Mxfp4Experts.from_checkpoint(**checkpoint(), rank=rank, world_size=world_size)
