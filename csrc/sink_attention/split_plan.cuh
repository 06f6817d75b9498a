// Splits long sequences among blocks, by their real lengths: `max_seqlen_k` is only a bound, and a
// CUDA graph replays one grid for every batch. Each block works out the same plan for itself.
//
// A share is the most keys that a piece may have, and is chosen so that the last one ends soonest.
// The pieces of longer sequences come first in the grid, and each has a slot for its partial
// result. One piece for each other sequence follows.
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
  int slots;     // 0: nothing is split
  int resident;  // pieces that run at once
  int min_share;
  int max_split_sequences;
  SplitSequence* sequences;  // unused entries have no tokens
  void* partials;            // PartialRow [slots][grid width][a block's rows]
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
  unsigned pieces[kWarpSize];  // for each share that is tried
  uint32_t counts[Warps];
  Piece piece;
};

// Held as its inverse, so that counting pieces takes no division.
struct Share {
  float pieces_per_key;

  // A little under the inverse, so that a sequence of exactly that many keys is one piece.
  __device__ static Share of(float keys) { return {__fdividef(0.9999f, keys)}; }

  __device__ unsigned pieces(unsigned keys) const { return __float2uint_ru(keys * pieces_per_key); }
};

__device__ inline unsigned keys_to_decode(const Params& p, const DecodeGrid& grid,
                                          const Sequence& sequence) {
  return grid.serves(sequence) ? min(sequence.keys, p.window) : 0;
}

// For the whole block, with shared.pieces cleared. Each lane tries one share.
template <int Warps>
__device__ inline Share choose_share(const Params& p, const DecodeGrid& grid, const SplitPlan& plan,
                                     float keys, float longest, PlanShared<Warps>& shared) {
  constexpr int kLastLane = kWarpSize - 1;
  // Of starting and merging its pieces, as the time of that many keys.
  constexpr int kWaveCost = 384;
  const float least = max(__fdividef(keys, plan.slots), float(plan.min_share));
  const float mean = __fdividef(keys, plan.resident);
  // A split sequence has under twice as many pieces as whole shares.
  const float always_fits = 2.01f * least;
  const float most = min(longest, max(always_fits, 2 * mean));
  const float size = most * __powf(__fdividef(least, most), 1 - lane_index() / float(kLastLane));
  const Share share = Share::of(size);

  unsigned pieces = 0;
#pragma unroll 1
  for (int first = warp_index() * kWarpSize; first < p.batch; first += Warps * kWarpSize) {
    const int index = first + lane_index();
    const unsigned mine = index < p.batch ? keys_to_decode(p, grid, Sequence::load(p, index)) : 0;
#pragma unroll
    for (int lane = 0; lane < kWarpSize; ++lane) {
      pieces += share.pieces(__shfl_sync(kAllLanes, mine, lane));
    }
  }
  if (pieces > 0) atomicAdd(&shared.pieces[lane_index()], pieces);
  __syncthreads();
  pieces = shared.pieces[lane_index()];

  // Pieces that come in waves end about half a piece after the mean.
  const float waves = ceilf(__fdividef(pieces, plan.resident));
  const float time = pieces <= plan.resident ? size : mean + size / 2 + waves * kWaveCost;
  const bool fits = pieces <= plan.slots || size >= always_fits || lane_index() == kLastLane;
  // Positive floats are ordered like their bits.
  const unsigned rank = fits ? __float_as_uint(time) & ~kLastLane | lane_index() : UINT_MAX;
  const int best = __reduce_min_sync(kAllLanes, rank) % kWarpSize;
  return {__shfl_sync(kAllLanes, share.pieces_per_key, best)};
}

// The work of grid row `index`. If `records`, also writes that row's part of plan.sequences.
template <int Warps>
__device__ inline Piece find_piece(const Params& p, const DecodeGrid& grid, const SplitPlan& plan,
                                   int index, bool records, PlanShared<Warps>& shared) {
  // Slots and split sequences are counted in the two halves of one word.
  constexpr uint32_t kOneSequence = 1 << 16;
  const int warp = threadIdx.x / kWarpSize;
  const auto for_my_sequences = [&](auto visit) {
    const int each = ceil_div(p.batch, Warps * kWarpSize);
    const int first = threadIdx.x * each;
#pragma unroll 1
    for (int i = first; i < min(first + each, p.batch); ++i) visit(Sequence::load(p, i));
  };

  uint64_t my_keys = 0;
  unsigned longest = 0;
  for_my_sequences([&](const Sequence& sequence) {
    my_keys += keys_to_decode(p, grid, sequence);
    longest = max(longest, keys_to_decode(p, grid, sequence));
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
  if (warp == 0) shared.pieces[lane_index()] = 0;
  if (threadIdx.x == 0) shared.piece = {.sequence = -1};
  __syncthreads();
  keys = 0;
#pragma unroll
  for (int other = 0; other < Warps; ++other) {
    keys += shared.keys[other];
    longest = max(longest, shared.longest[other]);
  }
  const auto clear_record = [&] {
    if (records && threadIdx.x == 0 && index < plan.max_split_sequences) plan.sequences[index] = {};
  };
  const bool may_split = longest > plan.min_share && float(longest) * plan.slots > keys;
  const Share share = may_split ? choose_share(p, grid, plan, keys, longest, shared) : Share{};
  if (share.pieces(longest) <= 1) {
    clear_record();
    return {index < p.batch ? index : -1, 0, 1};
  }
  const auto count_of = [&](const Sequence& sequence) {
    const unsigned splits = share.pieces(keys_to_decode(p, grid, sequence));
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
  for_my_sequences([&](const Sequence& sequence) {
    const uint32_t count = count_of(sequence);
    const int first_slot = before % kOneSequence;
    const int splits = count % kOneSequence;
    const int whole_ones_before = sequence.index - before / kOneSequence;
    if (splits == 0 && index == total % kOneSequence + whole_ones_before) {
      shared.piece = {sequence.index, 0, 1};
    } else if (index >= first_slot && index < first_slot + splits) {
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
