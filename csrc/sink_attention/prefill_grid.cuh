// How prefill is cut into pieces of work: blocks of rows, and, where a few tokens follow a long
// context and would leave SMs idle, parts of their keys.
#pragma once

#include "sink_attention/partial.cuh"

namespace archwheel::sink_attention {

struct PrefillWork {
  RowBlock block;
  int split;
  int splits;
};

// Row blocks are numbered without a prefix sum: those of sequence b start at place
// (its first row in the whole batch) / block_rows + b, which leaves at most one empty place each.
struct RowPlaces {
  int decode_tokens;
  Divisor block_rows;

  // About how many places have rows.
  int64_t busy(const Params& p) const {
    const int64_t all_longest =
        int64_t{p.batch} * ceil_div(p.max_seqlen_q * p.group.value, block_rows.value);
    return std::max<int64_t>(ceil_div(p.tokens * p.group.value, block_rows.value),
                             decode_tokens > 0 ? 0 : all_longest);
  }

  int count(const Params& p) const {
    return (p.tokens * p.group.value - 1) / block_rows.value + std::max(p.batch, 1);
  }

  __device__ RowBlock find(const Params& p, int place, int kv_head) const {
    if (p.batch == 0) return {};
    const auto first_place = [&](int first_token, int index) {
      return block_rows.divide(first_token * p.group.value) + index;
    };
    int index = 0;
    for (int end = p.batch; end - index > 1;) {
      const int middle = (index + end) / 2;
      (first_place(first_token_of(p, middle), middle) <= place ? index : end) = middle;
    }
    const Sequence sequence = Sequence::load(p, index);
    const int block = place - first_place(sequence.first_token, index);
    if (sequence.tokens <= decode_tokens || block < 0 ||
        block > block_rows.divide(sequence.tokens * p.group.value)) {
      return {};
    }
    return RowBlock::of(p, sequence, kv_head, block * block_rows.value, block_rows.value);
  }
};

struct PrefillGrid {
  static constexpr int kKeysPerSplit = 256;  // at least
  static constexpr int kStartCost = 256;     // of a block, as the time of that many keys
  static constexpr int kMergeCostPerWave = 600;

  RowPlaces places;
  Divisor kv_heads;
  Divisor max_splits;
  int pieces;      // for each KV head
  void* partials;  // PartialRow [max_splits][tokens][query heads]

  // The device runs `slots` blocks at once.
  PrefillGrid(const Params& p, const RowPlaces& row_places, int slots, Context& context)
      : places(row_places),
        kv_heads(p.kv_heads),
        max_splits(choose_splits(p, row_places, slots)),
        pieces(places.count(p) * max_splits.value),
        partials(nullptr) {
    if (max_splits.value == 1) return;
    const size_t row_bytes = p.head_dim == 64 ? sizeof(PartialRow<64>) : sizeof(PartialRow<128>);
    partials =
        context.scratch(row_bytes * max_splits.value * p.tokens * p.kv_heads * p.group.value);
  }

  __device__ int splits_of(const Params& p, const Sequence& sequence) const {
    return clamp(min(sequence.keys - sequence.tokens, p.window) / kKeysPerSplit, 1,
                 max_splits.value);
  }

  // Piece 0 is the batch's last rows, so within a sequence the longest work comes first.
  __device__ PrefillWork find(const Params& p, int piece, int kv_head) const {
    const int reversed = pieces - 1 - piece;
    const int place = max_splits.divide(reversed);
    PrefillWork work = {places.find(p, place, kv_head), reversed - place * max_splits.value};
    work.splits = splits_of(p, work.block.sequence);
    if (work.split >= work.splits) work.block.rows = 0;
    return work;
  }

  template <int D>
  __device__ PartialRow<D>& partial(const Params& p, const RowBlock& block, int split,
                                    int row) const {
    const int token = split * p.tokens + block.token(p, row);
    return static_cast<PartialRow<D>*>(
        partials)[token * p.kv_heads * p.group.value + block.head(p, row)];
  }

  // The number with the shortest estimated time, counted in the time that a block spends on a key.
  static int choose_splits(const Params& p, const RowPlaces& places, int slots) {
    constexpr int kMostSplits = 32;
    constexpr int kMostWaves = 4;  // bounds the scratch memory
    constexpr int kMergeLaunchCost = 400;
    const int64_t blocks = p.kv_heads * places.busy(p);
    const int keys = std::min(p.max_seqlen_k - p.max_seqlen_q, p.window);
    const auto cost = [&](int splits) {
      const int64_t work = blocks * splits;
      const int64_t merge = splits == 1 ? 0 : kMergeLaunchCost + kMergeCostPerWave * work / slots;
      return ceil_div<int64_t>(work, slots) * (keys / splits + kStartCost) + merge;
    };
    const int64_t most =
        std::min<int64_t>({kMostSplits, keys / kKeysPerSplit, kMostWaves * slots / blocks,
                           kMaxCount / (int64_t{places.count(p)} * p.kv_heads)});
    int best = 1;
    for (int splits = 2; splits <= most; ++splits) {
      if (cost(splits) < cost(best)) best = splits;
    }
    return best;
  }
};

namespace sm80 {

// Finishes the rows of the sequences that were split, if any may have been.
void merge_prefill(const Params& p, const PrefillGrid& grid, Context& context);

}  // namespace sm80
}  // namespace archwheel::sink_attention
