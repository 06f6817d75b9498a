"""Online-softmax attention. A tile's rows are the (token, query head) pairs of one KV head, so
prefill and decode share the kernel and each key is read once for its whole group."""

import triton
import triton.language as tl

from archwheel.triton_kernels.tiles import find_tile

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def load_cache(pointers, present, dtype: tl.constexpr):
    """Bytes are e4m3, widened by their bits, since Triton has no such type before SM 8.9."""
    entries = tl.load(pointers, present, 0)
    if entries.dtype == tl.uint8:
        bits = entries.to(tl.uint16)
        halves = ((bits & 0x7F) << 7 | (bits & 0x80) << 8).to(tl.float16, bitcast=True)
        entries = (halves * 256).to(dtype)
    return entries


@triton.jit(do_not_specialize=["tokens", "sequences", "pages", "capacity", "table_row", "window"])
def attention_kernel(
    q, k, v, out, sinks, cache_scales, cu_seqlens_q, seqlens_k, block_table,
    q_token, q_head, k_page, k_token, k_head, v_page, v_token, v_head, out_token, out_head,
    table_row, tokens, sequences, pages, page_size, capacity, group, head_dim, window, scale,
    ROWS: tl.constexpr, KEYS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    sequence, first_row = find_tile(cu_seqlens_q, sequences, group, ROWS)
    start = tl.load(cu_seqlens_q + sequence)
    queries = tl.load(cu_seqlens_q + sequence + 1) - start
    if (first_row < 0) | (first_row >= queries * group):
        return
    keys = tl.minimum(tl.maximum(tl.load(seqlens_k + sequence), 0), capacity)
    kv_head = tl.program_id(1).to(tl.int64)
    k += kv_head * k_head
    v += kv_head * v_head
    if cache_scales is not None:  # [2, KV heads]
        scale *= tl.load(cache_scales + kv_head)

    rows = first_row + tl.arange(0, ROWS)
    token = (start + rows // group).to(tl.int64)[:, None]
    head = kv_head * group + rows % group
    position = (keys - queries + rows // group)[:, None]
    dims = tl.arange(0, DIMS)[None, :]
    real = (position < keys) & (token >= 0) & (token < tokens) & (dims < head_dim)
    query = tl.load(q + token * q_token + head[:, None] * q_head + dims, real, 0.0)

    # The sink is the first score: it has weight 1 against its own maximum, and no value.
    peak = tl.load(sinks + head) * LOG2_E
    total = tl.full([ROWS], 1.0, tl.float32)
    result = tl.zeros([ROWS, DIMS], tl.float32)
    next_key = tl.maximum(tl.maximum(keys - queries + first_row // group, 0) - window + 1, 0)
    end_key = tl.minimum(keys - queries + (first_row + ROWS - 1) // group + 1, keys)
    table = block_table + sequence.to(tl.int64) * table_row
    while next_key < end_key:
        columns = next_key + tl.arange(0, KEYS)
        page = tl.load(table + columns // page_size, columns < end_key, -1).to(tl.int64)[:, None]
        slot = (columns % page_size).to(tl.int64)[:, None]
        present = (page >= 0) & (page < pages) & (dims < head_dim)
        key = load_cache(k + page * k_page + slot * k_token + dims, present, query.dtype)
        value = load_cache(v + page * v_page + slot * v_token + dims, present, query.dtype)

        distance = position - columns[None, :]
        scores = tl.dot(query, tl.trans(key)) * (scale * LOG2_E)
        scores = tl.where((distance >= 0) & (distance < window), scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)
        weights = tl.exp2(scores - shift[:, None])
        decay = tl.exp2(peak - shift)
        total = total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(value.dtype), value, result * decay[:, None])
        peak = new_peak
        next_key += KEYS

    result /= tl.where(total == 0, 1.0, total)[:, None]
    if cache_scales is not None:
        result *= tl.load(cache_scales + tl.num_programs(1) + kv_head)
    tl.store(out + token * out_token + head[:, None] * out_head + dims, result, real)
