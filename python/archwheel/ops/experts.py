"""The experts of one MoE layer, packed for `mxfp4_moe`."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from archwheel.ops.packing import BLOCK, BLOCK_BYTES, pack, restore, unpack

_BIAS_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# Other names for the same bytes, which a loader may hand over.
# The last torch for Pascal, 2.7, has no 4-bit type.
_BYTE_DTYPES = (torch.uint8, getattr(torch, "float4_e2m1fn_x2", torch.uint8), torch.float8_e8m0fnu)


@dataclass(frozen=True, eq=False, repr=False)
class Mxfp4Experts:
    """One rank's share of a layer's experts, still 4-bit. Make it with `from_checkpoint`.

    `Mxfp4Experts(*experts.tensors)` rebuilds it, so a module can keep the tensors as buffers.
    Their layout is in `packing`; it is not a storage format and may change between releases.
    """

    gate_up_tiles: Tensor  # uint8 [E, 2I/32, H/32, 544]
    gate_up_exponents: Tensor  # uint8 [E, 2I]
    gate_up_bias: Tensor  # [E, 2I]
    down_tiles: Tensor  # uint8 [E, H/32, I/32, 544]
    down_exponents: Tensor  # uint8 [E, H]
    down_bias: Tensor  # [E, H]

    @classmethod
    def from_checkpoint(
        cls,
        gate_up_blocks: Tensor,
        gate_up_scales: Tensor,
        gate_up_bias: Tensor,
        down_blocks: Tensor,
        down_scales: Tensor,
        down_bias: Tensor,
        *,
        rank: int = 0,
        world_size: int = 1,
        device: torch.device | str | int | None = None,
    ) -> Self:
        """Packs a layer's six checkpoint tensors, a few megabytes at a time, keeping none.

        With `world_size` above 1 the result holds the channels that `shard_channels` gives `rank`,
        and the ranks' outputs sum to the whole. It lies on `device`, or else beside the blocks.
        """
        gate_up_blocks = _bytes("gate_up_blocks", gate_up_blocks)
        gate_up_scales = _bytes("gate_up_scales", gate_up_scales)
        down_blocks = _bytes("down_blocks", down_blocks)
        down_scales = _bytes("down_scales", down_scales)
        experts, hidden, intermediate = _sizes(gate_up_blocks)
        _check_shape("gate_up_scales", gate_up_scales, (experts, 2 * intermediate, hidden // BLOCK))
        _check_bias("gate_up_bias", gate_up_bias, (experts, 2 * intermediate))
        down_shape = (experts, hidden, intermediate // BLOCK)
        _check_shape("down_blocks", down_blocks, (*down_shape, BLOCK_BYTES))
        _check_shape("down_scales", down_scales, down_shape)
        _check_bias("down_bias", down_bias, (experts, hidden))

        channels = shard_channels(intermediate, rank, world_size)
        rows = slice(2 * channels.start, 2 * channels.stop)
        blocks = slice(channels.start // BLOCK, channels.stop // BLOCK)
        target = gate_up_blocks.device if device is None else torch.device(device)
        down_bias = _copy(down_bias, target)
        return cls(
            *pack(gate_up_blocks[:, rows], gate_up_scales[:, rows], target),
            _copy(gate_up_bias[:, rows], target),
            *pack(down_blocks[:, :, blocks], down_scales[:, :, blocks], target),
            down_bias if rank == 0 else down_bias.zero_(),
        )

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """In the order of the constructor and of the compiled op."""
        return (
            self.gate_up_tiles,
            self.gate_up_exponents,
            self.gate_up_bias,
            self.down_tiles,
            self.down_exponents,
            self.down_bias,
        )

    @property
    def num_experts(self) -> int:
        return self.down_bias.shape[0]

    @property
    def hidden_size(self) -> int:
        return self.down_bias.shape[1]

    @property
    def intermediate_size(self) -> int:
        """This rank's channels: 0 where the ranks before it took every block."""
        return self.gate_up_bias.shape[1] // 2

    @property
    def device(self) -> torch.device:
        return self.down_tiles.device

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    def to(self, device: torch.device | str | int) -> Self:
        if isinstance(device, torch.dtype):
            raise TypeError(
                f"`device` must be a device, not {device}: packed experts serve every activation "
                "dtype as they are"
            )
        return type(self)(*(tensor.to(device=device) for tensor in self.tensors))

    def unpack(self, expert: int | Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One expert in float32: gate-up weight [2I, H] and bias, down weight [H, I] and bias.

        Gate and up rows alternate. A tensor of ids adds a leading axis.
        """
        return (
            unpack(self.gate_up_tiles[expert], self.gate_up_exponents[expert]),
            self.gate_up_bias[expert].float(),
            unpack(self.down_tiles[expert], self.down_exponents[expert]),
            self.down_bias[expert].float(),
        )

    def to_checkpoint(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """This rank's six tensors as `from_checkpoint` takes them.

        They are the same bytes, except in a row with scale 255, which MXFP4 reserves for NaN.
        """
        return (
            *restore(self.gate_up_tiles, self.gate_up_exponents),
            self.gate_up_bias,
            *restore(self.down_tiles, self.down_exponents),
            self.down_bias,
        )

    def __repr__(self) -> str:
        return (
            f"Mxfp4Experts(num_experts={self.num_experts}, hidden_size={self.hidden_size}, "
            f"intermediate_size={self.intermediate_size}, device='{self.device}')"
        )


# Of `Mxfp4Experts.tensors`, in order.
TENSOR_NAMES = tuple(field.name for field in fields(Mxfp4Experts))


def shard_channels(intermediate_size: int, rank: int, world_size: int) -> range:
    """The intermediate channels of one tensor-parallel rank, in whole blocks of 32."""
    for name, value in (("rank", rank), ("world_size", world_size)):
        if not isinstance(value, int):
            raise TypeError(f"`{name}` must be an integer; got {value!r}")
    if world_size < 1:
        raise ValueError(f"`world_size` must be at least 1; got {world_size}")
    if not 0 <= rank < world_size:
        raise ValueError(f"`rank` must be from 0 to world_size - 1 = {world_size - 1}; got {rank}")
    share = -(-intermediate_size // (BLOCK * world_size)) * BLOCK
    return range(min(rank * share, intermediate_size), min((rank + 1) * share, intermediate_size))


def _check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"`{name}` must be a torch.Tensor; got {type(tensor).__name__}")


def _bytes(name: str, tensor: Tensor) -> Tensor:
    _check_tensor(name, tensor)
    if tensor.dtype not in _BYTE_DTYPES:
        raise ValueError(
            f"`{name}` must have dtype torch.uint8, as the MXFP4 checkpoint stores it; "
            f"got {tensor.dtype}"
        )
    return tensor.detach().view(torch.uint8)


def _sizes(gate_up_blocks: Tensor) -> tuple[int, int, int]:
    shape = list(gate_up_blocks.shape)
    if len(shape) != 4 or shape[3] != BLOCK_BYTES or shape[1] % (2 * BLOCK) != 0 or 0 in shape:
        raise ValueError(
            "`gate_up_blocks` must have shape [experts, 2 * I, H / 32, 16] with no empty axis, "
            f"where H and I are multiples of 32; got {shape}"
        )
    return shape[0], shape[2] * BLOCK, shape[1] // 2


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"`{name}` must have shape {list(shape)} to match `gate_up_blocks`; "
            f"got {list(tensor.shape)}"
        )


def _check_bias(name: str, bias: Tensor, shape: tuple[int, ...]) -> None:
    _check_tensor(name, bias)
    if bias.dtype not in _BIAS_DTYPES:
        raise ValueError(f"`{name}` must have dtype bfloat16, float16 or float32; got {bias.dtype}")
    _check_shape(name, bias, shape)


def _copy(tensor: Tensor, device: torch.device) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device).copy_(tensor.detach())
