// 8-bit arithmetic for wgmma_gemm.cuh. A weight becomes the e5m2 that is the top byte of its
// float16, scale included, and the tokens are those of slot_scaled.cuh.
//
// Decoding takes longer here than multiplying 128 tokens does. So a warp has only half a strip, and
// a batch up to 288 tokens. One warpgroup decodes while the other has the tensor cores.
//
// The 8-bit wgmma adds with 14 bits. That will do for the down projection, but rounding the
// activations to e4m3 would magnify the error past 1e-2. So in the gate-up projection it sums only
// one stage, for a part of the batch, and that is added to float32 sums while the next part runs.
#include "mxfp4_moe/slot_scaled.cuh"
#include "mxfp4_moe/variants.h"
#include "mxfp4_moe/wgmma_gemm.cuh"

namespace archwheel::mxfp4_moe::sm90a {

using namespace wgmma_gemm;

constexpr int kStageBlocks = slot_scaled::kWidePanels * kPanelBlocks;

using Operands = uint32_t[kStageBlocks][4];

// Columns 4 * index to 4 * index + 3 of a word, as e5m2. This is decode_pair<Float16> in two fewer
// instructions a word, for which the mma.sync kernel has no registers.
__device__ inline uint32_t decode_quad(uint32_t word, int index, __half scale) {
  const auto decode = [&](int pair) {
    const uint32_t moved = move_pair(word, pair);
    // The magnitudes belong three bits higher, which is where the move before left them.
    const uint32_t higher = pair == 1 || pair == 2 ? move_pair(word, pair - 1) : moved * 8;
    const uint32_t bits = (higher & 0x0e000e00) | (moved & 0x80008000);
    return as<uint32_t>(__hmul2(as<__half2>(bits), {scale, scale}));
  };
  return __byte_perm(decode(2 * index), decode(2 * index + 1), kHighBytes);
}

// A lane's two rows of a stage.
struct PackedRows {
  uint2 codes[kStageBlocks];
  uint32_t scales[kStageBlocks];

  template <class Stage>
  __device__ PackedRows(const Stage& stage, int strip, int row) {
    const int word = row / kQuadRows * 16 + lane_index() % 4 * kQuadRows + row % kQuadRows;
#pragma unroll
    for (int block = 0; block < kStageBlocks; ++block) {
      const uint8_t* tile =
          stage.weights[block / kPanelBlocks][strip] + block % kPanelBlocks * kTileBytes;
      codes[block] = *reinterpret_cast<const uint2*>(tile + word * sizeof(uint32_t));
      scales[block] = *reinterpret_cast<const uint16_t*>(tile + kTileCodeBytes + row);
    }
  }

  __device__ void decode(Operands& operands) const {
#pragma unroll
    for (int block = 0; block < kStageBlocks; ++block) {
      const __half2 scale = scale_pair<Float16, 0, 1>(scales[block]);
#pragma unroll
      for (int index = 0; index < 2; ++index) {
        operands[block][2 * index] = decode_quad(codes[block].x, index, scale.x);
        operands[block][2 * index + 1] = decode_quad(codes[block].y, index, scale.y);
      }
    }
    pin_registers(operands);
  }
};

// What wgmma adds up for `Groups` groups of tokens.
template <int Groups>
struct Part {
  float sums[Groups][4];

  __device__ __forceinline__ void start(const Operands& weights, MatrixDescriptor tokens,
                                        int first_group, bool keeps_sums) {
    fence_wgmma();
#pragma unroll
    for (int block = 0; block < kStageBlocks; ++block) {
      const int offset = first_group * kGroupTokens * kPanelRowBytes + block * kStepBytes;
      wgmma_float8(sums, weights[block], tokens.advanced(offset), keeps_sums || block > 0);
    }
    commit_wgmma();
  }

  __device__ __forceinline__ void add_to(float (*totals)[4]) {
    pin_registers(sums);
#pragma unroll
    for (int i = 0; i < 4 * Groups; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
  }
};

// A batch's groups, cut into parts that two sets of registers take in turn.
struct Cut {
  int parts;
  int even_groups;
  int odd_groups;

  __device__ constexpr int first_group(int part) const {
    return (part + 1) / 2 * even_groups + part / 2 * odd_groups;
  }

  // The fewest parts whose sums fit beside the whole batch's.
  __device__ static constexpr Cut of(int groups) {
    constexpr int kWidestPart = 8, kGroupsInRegisters = 48;
    for (int parts = 2;; ++parts) {
      for (int even = ceil_div(groups, parts); even <= kWidestPart; ++even) {
        for (int odd = 1; odd <= even && groups + even + odd <= kGroupsInRegisters; ++odd) {
          if (const Cut cut = {parts, even, odd}; cut.first_group(parts) == groups) return cut;
        }
      }
    }
  }
};

struct Mxfp8Math {
  static constexpr int kBatchUnits = 18;
  static constexpr int kStripWarps = 2;
  static constexpr int kTaskStrips = kMultiplyingWarps / kStripWarps;
  static constexpr int kStages = 4;
  static constexpr int kStagePanels = slot_scaled::kWidePanels;
  static constexpr bool kRoundsApart = true;

  struct alignas(16) WarpShared {
    float slot_scales[kBatchUnits * kUnitSlots];
  };

  __device__ static void round_activations(const Params& p, const Work& work) {
    slot_scaled::round_batches<kBatchUnits, kStripWarps>(p, work);
  }

  __device__ static void run_strip(const Params& p, const Work& work, const Task& task,
                                   Cursor<Mxfp8Math>& cursor, int warp);
};

// A warp's half of a strip. Lane 4g + t has its rows 2g and 2g + 1.
class HalfStrip {
 public:
  __device__ __forceinline__ HalfStrip(const Params& p, const Work& work, const Task& task,
                                       Cursor<Mxfp8Math>& cursor, int warp)
      : p_(p),
        work_(work),
        task_(task),
        cursor_(cursor),
        strip_in_task_(warp / Mxfp8Math::kStripWarps),
        row_(warp % Mxfp8Math::kStripWarps * (kStripRows / 2) + lane_index() / 4 * 2),
        terms_(task.weights(p), task.expert, min(strip(), task.weights(p).strips - 1)),
        slot_scales_(cursor.shared().warps[warp].slot_scales) {
#pragma unroll
    for (int first = 0; first < kBatchGroups * kGroupTokens; first += 4 * kWarpSize) {
      if (const int slot = first + 4 * lane_index(); slot < task.units * kUnitSlots) {
        copy_async(shared_address(slot_scales_ + slot), work.slot_scales + task.first_slot + slot);
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void run_gate_up() {
    float sums[kBatchGroups][4] = {};
    with_units<Mxfp8Math::kBatchUnits>(task_.units, [&]<int Units>() {
      static constexpr Cut kCut = Cut::of(Units * kUnitGroups);
      Part<kCut.even_groups> even;
      Part<kCut.odd_groups> odd;
      const auto add = [&](int part) {
        const int first = kCut.first_group(part);
        part % 2 == 0 ? even.add_to(sums + first) : odd.add_to(sums + first);
      };
      const auto start = [&](const Operands& weights, MatrixDescriptor tokens) {
#pragma unroll
        for (int part = 0; part < kCut.parts; ++part) {
          part % 2 == 0 ? even.start(weights, tokens, kCut.first_group(part), false)
                        : odd.start(weights, tokens, kCut.first_group(part), false);
          if (part == 0) continue;
          wait_for_wgmma<1>();
          add(part - 1);
        }
      };
      for_each_stage(p_.gate_up.blocks, start, [&] { add(kCut.parts - 1); });
    });
    store<false>(0, sums);
  }

  __device__ __forceinline__ void run_down() {
    with_units<Mxfp8Math::kBatchUnits>(task_.units, [&]<int Units>() {
      constexpr int kGroups = Units * kUnitGroups, kWidestWgmma = 32;
      constexpr int kFirstGroups = kGroups > kWidestWgmma ? kBatchGroups / 2 : kGroups;
      constexpr bool kHasRest = kFirstGroups < kGroups;
      Part<kFirstGroups> first = {};
      Part<kHasRest ? kGroups - kFirstGroups : 1> rest = {};
      const auto start = [&](const Operands& weights, MatrixDescriptor tokens) {
        first.start(weights, tokens, 0, true);
        if constexpr (kHasRest) rest.start(weights, tokens, kFirstGroups, true);
      };
      for_each_stage(p_.down.blocks, start, [&] {
        pin_registers(first.sums);
        if constexpr (kHasRest) pin_registers(rest.sums);
      });
      __builtin_assume(task_.units == Units);
      store<true>(0, first.sums);
      if constexpr (kHasRest) store<true>(kFirstGroups, rest.sums);
    });
  }

 private:
  static constexpr int kBatchGroups = Mxfp8Math::kBatchUnits * kUnitGroups;

  __device__ int strip() const { return task_.first_strip + strip_in_task_; }

  // Calls `start(weights, tokens)` for each stage, and `finish()` once its wgmma has ended.
  template <class Start, class Finish>
  __device__ __forceinline__ void for_each_stage(int blocks, Start start, Finish finish) {
    Operands weights;
    PackedRows(cursor_.stage(), strip_in_task_, row_).decode(weights);
#pragma unroll 1
    for (; blocks > 0; blocks -= kStageBlocks) {
      Stage<Mxfp8Math>& stage = cursor_.stage();
      start(weights, MatrixDescriptor(shared_address(stage.tokens)));
      cursor_.advance();
      const bool has_next = blocks > kStageBlocks;
      if (has_next) cursor_.wait_until_filled();
      const PackedRows next(has_next ? cursor_.stage() : stage, strip_in_task_, row_);
      wait_for_wgmma<0>();
      stage.drained.arrive();
      finish();
      next.decode(weights);
    }
  }

  // Both projections' results are stored plainly. Lanes four apart swap, so that each ends with
  // four rows of one token.
  template <bool IsDown, int Groups>
  __device__ __forceinline__ void store(int first_group, const float (&sums)[Groups][4]) const {
    constexpr int kGroupsAtOnce = 6;
    const Weights& weights = IsDown ? p_.down : p_.gate_up;
    wait_for_copies<0>();
    __syncwarp();
    if (strip() >= weights.strips) return;
    const RowTerms<2> terms = terms_.rows<2>(row_, weights.bias_dtype);
    const bool is_odd = row_ / 2 % 2;
    const int slot = first_group * kGroupTokens + lane_index() % 4 * 2;
    const int column = (strip() * kStripQuads + row_ / kQuadRows) * (IsDown ? 4 : 2);
    uint8_t* target = (IsDown ? work_.tokens : work_.activations) +
                      column / kPanelColumns * work_.panel_bytes +
                      column % kPanelColumns * sizeof(uint16_t) +
                      static_cast<int64_t>(task_.first_slot + slot + is_odd) * kPanelRowBytes;
    const int used_groups = task_.units * kUnitGroups - first_group;
#pragma unroll
    for (int first = 0; first < Groups; first += kGroupsAtOnce) {
      if (first >= used_groups) break;
      uint2 results[kGroupsAtOnce];
#pragma unroll
      for (int group = first; group < min(first + kGroupsAtOnce, Groups); ++group) {
        const auto scales =
            *reinterpret_cast<const float2*>(slot_scales_ + group * kGroupTokens + slot);
        const auto of_token = [&](int parity, float scale) {
          const float upper = terms.apply(0, sums[group][parity] * scale);
          const float lower = terms.apply(1, sums[group][2 + parity] * scale);
          return IsDown ? pack_pair<ExpertOutput>(upper, lower)
                        : as<uint32_t>(activate(upper, lower, p_));
        };
        const uint32_t even = of_token(0, scales.x), odd = of_token(1, scales.y);
        const uint32_t got = __shfl_xor_sync(kAllLanes, is_odd ? even : odd, 4);
        results[group - first] = {is_odd ? got : even, is_odd ? odd : got};
      }
#pragma unroll
      for (int group = first; group < min(first + kGroupsAtOnce, Groups); ++group) {
        const uint2 result = results[group - first];
        uint8_t* place = target + group * kGroupTokens * kPanelRowBytes;
        IsDown ? store_if(group < used_groups, place, result)
               : store_if(group < used_groups, place, slot_scaled::pack_for_rounding(result));
      }
    }
  }

  const Params& p_;
  const Work& work_;
  const Task& task_;
  Cursor<Mxfp8Math>& cursor_;
  const int strip_in_task_;
  const int row_;
  const StripTerms terms_;
  float* const slot_scales_;
};

__device__ __forceinline__ void Mxfp8Math::run_strip(const Params& p, const Work& work,
                                                     const Task& task, Cursor<Mxfp8Math>& cursor,
                                                     int warp) {
  HalfStrip rows(p, work, task, cursor, warp);
  task.is_down ? rows.run_down() : rows.run_gate_up();
}

void run_mxfp8(const Params& p, Context& context) {
  const Work work = with_dtype(p.dtype, [&]<class T>() {
    return sort_with<slot_scaled::Writer<T>>(p, Mxfp8Math::kBatchUnits, context);
  });
  launch_gemm<Mxfp8Math>(p, work, context);
  combine(p, work, context);
}

}  // namespace archwheel::mxfp4_moe::sm90a
