"""vLLM's attention back end, served by `ops.sink_attention`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
    MultipleOf,
)

from archwheel import ops
from archwheel.errors import InputError
from archwheel.triton_kernels.cache_writer import Rotation, write_cache

from . import TURN_OFF

FLOAT8_CACHES = ("fp8", "fp8_e4m3")


@dataclass
class SinkAttentionMetadata:
    """Views of vLLM's persistent buffers, never copies, so a CUDA graph sees each new batch."""

    num_actual_tokens: int
    max_query_len: int
    max_seq_len: int
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    block_table: torch.Tensor
    slot_mapping: torch.Tensor | None = None
    positions: torch.Tensor | None = None


class SinkAttentionMetadataBuilder(AttentionMetadataBuilder[SinkAttentionMetadata]):
    # The op's launch depends on `max_query_len`, which a graph freezes; so a whole-model graph is
    # for batches of equal query lengths, and vLLM gives the others piecewise graphs.
    _cudagraph_support: ClassVar[AttentionCGSupport] = AttentionCGSupport.UNIFORM_BATCH

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # abstract in vLLM
        super().__init__(*args, **kwargs)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> SinkAttentionMetadata:
        batch = common_attn_metadata
        if batch.causal is not True:
            raise _unsupported("non-causal attention")
        return SinkAttentionMetadata(
            num_actual_tokens=batch.num_actual_tokens,
            max_query_len=batch.max_query_len,
            max_seq_len=batch.max_seq_len,
            query_start_loc=batch.query_start_loc,
            seq_lens=batch.seq_lens,
            block_table=batch.block_table_tensor,
            slot_mapping=batch.slot_mapping,
            positions=batch.positions,
        )

    def build_for_cudagraph_capture(
        self, common_attn_metadata: CommonAttentionMetadata
    ) -> SinkAttentionMetadata:
        # A graph freezes this bound too, and must then serve every length.
        longest = self.vllm_config.model_config.max_model_len
        return self.build(0, common_attn_metadata.replace(max_seq_len=longest))


class SinkAttentionImpl(AttentionImpl[SinkAttentionMetadata]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: torch.Tensor | None = None,
    ) -> None:
        if alibi_slopes is not None:
            raise _unsupported("ALiBi")
        if logits_soft_cap:
            raise _unsupported("a soft cap on attention logits")
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = float(scale)
        self.num_kv_heads = num_kv_heads
        self.window = sliding_window
        self.kv_cache_dtype = kv_cache_dtype
        # A draft model has none, and a sink of -inf takes no weight.
        self.sinks = sinks if sinks is not None else torch.full((num_heads,), -torch.inf).float()
        # The model may leave its RoPE to the cache writer, which `forward` then launches.
        self.rope: torch.nn.Module | None = None

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        if self.rope is None:
            pages = self._pages(kv_cache)
            write_cache(key, value, *pages, slot_mapping, layer._k_scale, layer._v_scale)

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: SinkAttentionMetadata | None,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise _unsupported("quantized attention output")
        if attn_metadata is None:  # vLLM is measuring memory, and has no cache yet
            return output.zero_()
        tokens = attn_metadata.num_actual_tokens
        query = query[:tokens]
        if self.rope is not None:
            query = self._rotate_and_cache(layer, query, key, value, kv_cache, attn_metadata)
        k_scale = v_scale = None
        if self.kv_cache_dtype in FLOAT8_CACHES:  # vLLM allocates it as bytes
            kv_cache = kv_cache.view(torch.float8_e4m3fn)
            k_scale, v_scale = layer._k_scale, layer._v_scale
        key_pages, value_pages = self._pages(kv_cache)
        ops.sink_attention(
            query,
            key_pages,
            value_pages,
            self.sinks,
            cu_seqlens_q=attn_metadata.query_start_loc,
            seqlens_k=attn_metadata.seq_lens,
            max_seqlen_q=attn_metadata.max_query_len,
            max_seqlen_k=attn_metadata.max_seq_len,
            block_table=attn_metadata.block_table,
            window=self.window,
            scale=self.scale,
            k_scale=k_scale,
            v_scale=v_scale,
            out=output[:tokens],
        )
        return output

    def _rotate_and_cache(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        batch: SinkAttentionMetadata,
    ) -> torch.Tensor:
        if batch.positions is None or batch.slot_mapping is None:
            raise _unsupported("a batch that comes without its positions")
        rope: Any = self.rope
        rotated = query.new_empty(query.shape)
        rotation = Rotation(batch.positions, rope.cos_sin_cache, query, rotated)
        pages, slots = self._pages(kv_cache), batch.slot_mapping[: len(query)]
        write_cache(key, value, *pages, slots, layer._k_scale, layer._v_scale, rotation)
        return rotated

    def _pages(self, kv_cache: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Every layout is [pages, heads, tokens, key and value]; only the strides differ."""
        keys, values = kv_cache.transpose(1, 2).chunk(2, dim=-1)
        return keys, values


class SinkAttentionBackend(AttentionBackend):
    forward_includes_kv_cache_update = False
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "float16", "bfloat16", *FLOAT8_CACHES]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[SinkAttentionImpl]:
        return SinkAttentionImpl

    @staticmethod
    def get_builder_cls() -> type[SinkAttentionMetadataBuilder]:
        return SinkAttentionMetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[MultipleOf]:
        return [MultipleOf(16)]

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [64, 128]

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return False


def _unsupported(what: str) -> InputError:
    return InputError(
        f"archwheel's attention does not support {what}. "
        f"Name another back end with --attention-backend, or {TURN_OFF}."
    )
