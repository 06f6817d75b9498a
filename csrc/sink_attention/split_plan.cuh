// Splits long sequences among blocks, by their real lengths: `max_seqlen_k` is only a bound, and a
// CUDA graph replays one grid for every batch. Each block works out the same plan for itself.
//
// A share is the batch's keys over the number of slots. A sequence of two shares or more is cut
// into one piece per whole share. Those pieces come first in the grid, being the longest, and each
// has a slot for its partial result. One piece for each other sequence follows.
#pragma once

#include "sink_attention/decode.cuh"

namespace archwheel::sink_attention {

// What the merge needs to know of a split sequence.
struct SplitSequence {
  int first_token;
  int tokens;
  int first_slot;
  int splits;
};

struct SplitPlan {
  int slots;  // 0: nothing is split
  int min_share;
  int max_split_sequences;
  SplitSequence* sequences;  // unused entries have no tokens
  void* partials;            // PartialRow [slots][grid width][16]
};

struct Piece {
  int sequence;  // -1: nothing to do
  int split;
  int splits;
};

template <int Warps>
struct PlanShared {
  float keys[Warps];
  unsigned longest[Warps];
  uint32_t counts[Warps];
  Piece piece;
};

// The work of grid row `index`. If `records`, also writes that row's part of plan.sequences.
template <int Warps>
__device__ inline Piece find_piece(const Params& p, const DecodeGrid& grid, const SplitPlan& plan,
                                   int index, bool records, PlanShared<Warps>& shared) {
  // Slots and split sequences are counted in the two halves of one word.
  constexpr uint32_t kOneSequence = 1 << 16;
  const int warp = threadIdx.x / kWarpSize;
  const auto keys_of = [&](const Sequence& sequence) -> unsigned {
    return grid.serves(sequence) ? min(sequence.keys, p.window) : 0;
  };
  const auto for_my_sequences = [&](auto visit) {
#pragma unroll 1
    for (int i = threadIdx.x; i < p.batch; i += Warps * kWarpSize) visit(Sequence::load(p, i));
  };

  uint64_t my_keys = 0;
  unsigned longest = 0;
  for_my_sequences([&](const Sequence& sequence) {
    my_keys += keys_of(sequence);
    longest = max(longest, keys_of(sequence));
  });
  // The warp adds 32-bit numbers in one instruction, so the sum goes in two parts.
  constexpr uint64_t kLowPart = 1 << 26;
  float keys = float(__reduce_add_sync(kAllLanes, unsigned(my_keys / kLowPart))) * kLowPart +
               __reduce_add_sync(kAllLanes, unsigned(my_keys % kLowPart));
  longest = __reduce_max_sync(kAllLanes, longest);
  if (lane_index() == 0) {
    shared.keys[warp] = keys;
    shared.longest[warp] = longest;
  }
  __syncthreads();
  keys = 0;
#pragma unroll
  for (int other = 0; other < Warps; ++other) {
    keys += shared.keys[other];
    longest = max(longest, shared.longest[other]);
  }
  const unsigned share = max(__float2uint_ru(__fdividef(keys, plan.slots)), plan.min_share);
  const auto clear_record = [&] {
    if (records && threadIdx.x == 0 && index < plan.max_split_sequences) plan.sequences[index] = {};
  };
  if (longest / 2 < share) {
    clear_record();
    return {index < p.batch ? index : -1, 0, 1};
  }
  const auto count_of = [&](const Sequence& sequence) {
    const unsigned splits = keys_of(sequence) / share;
    return splits > 1 ? splits + kOneSequence : 0;
  };

  uint32_t mine = 0;
  for_my_sequences([&](const Sequence& sequence) { mine += count_of(sequence); });
  uint32_t through_me = mine;
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const uint32_t earlier = __shfl_up_sync(kAllLanes, through_me, step);
    if (lane_index() >= step) through_me += earlier;
  }
  if (lane_index() == kWarpSize - 1) shared.counts[warp] = through_me;
  __syncthreads();
  uint32_t before = through_me - mine;
  uint32_t total = 0;
#pragma unroll
  for (int other = 0; other < Warps; ++other) {
    if (other < warp) before += shared.counts[other];
    total += shared.counts[other];
  }

  if (index >= total / kOneSequence) clear_record();
  const int whole = index - static_cast<int>(total % kOneSequence);
  if (whole >= 0) {
    return {whole < p.batch && count_of(Sequence::load(p, whole)) == 0 ? whole : -1, 0, 1};
  }
  for_my_sequences([&](const Sequence& sequence) {
    const uint32_t count = count_of(sequence);
    const int first_slot = before % kOneSequence;
    const int splits = count % kOneSequence;
    if (index >= first_slot && index < first_slot + splits) {
      shared.piece = {sequence.index, index - first_slot, splits};
      if (records && index == first_slot) {
        plan.sequences[before / kOneSequence] = {sequence.first_token, sequence.tokens, first_slot,
                                                 splits};
      }
    }
    before += count;
  });
  __syncthreads();
  return shared.piece;
}

}  // namespace archwheel::sink_attention
