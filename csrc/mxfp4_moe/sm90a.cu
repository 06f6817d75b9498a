// 16-bit arithmetic for wgmma_gemm.cuh, and the choice between the paths. A warp decodes a block
// of its strip while the wgmma of the block before is still running.
#include "mxfp4_moe/direct.h"
#include "mxfp4_moe/variants.h"
#include "mxfp4_moe/wgmma_gemm.cuh"

namespace archwheel::mxfp4_moe::sm90a {

using namespace wgmma_gemm;

template <class T>
struct Math {
  static constexpr int kBatchUnits = 10;
  static constexpr int kTaskStrips = kMultiplyingWarps;
  static constexpr int kStages = 7;
  static constexpr int kStagePanels = 1;
  static constexpr bool kRoundsApart = false;

  struct WarpShared {};

  __device__ __forceinline__ static void run_strip(const Params& p, const Work& work,
                                                   const Task& task, Cursor<Math>& cursor,
                                                   int warp) {
    const Weights& weights = task.weights(p);
    const int strip = task.first_strip + warp;
    const StripTerms terms(weights, task.expert, min(strip, weights.strips - 1));
    with_units<kBatchUnits>(task.units, [&]<int Units>() {
      StripSums<Units * kUnitGroups> sums = {};
      multiply(sums, cursor, weights.blocks, warp);
      __builtin_assume(task.units == Units);
      if (strip < weights.strips) store_strip<T>(p, work, task, strip, terms, sums);
    });
  }

 private:
  template <int Groups>
  __device__ __forceinline__ static void multiply(StripSums<Groups>& sums, Cursor<Math>& cursor,
                                                  int blocks, int warp) {
    const auto decode_block = [&](int block, Fragments& weights) {
      decode<T>(PackedTile::from_shared(cursor.stage().weights[0][warp] + block * kTileBytes),
                weights);
      pin_registers(weights[0]);
      pin_registers(weights[1]);
    };
    const auto start_block = [&](int block, const Fragments& weights) {
      const MatrixDescriptor tokens(shared_address(cursor.stage().tokens));
      fence_wgmma();
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        const MatrixDescriptor columns = tokens.advanced((2 * block + step) * kStepBytes);
        wgmma<T>(sums[0], weights[0][step], columns);
        wgmma<T>(sums[1], weights[1][step], columns);
      }
      commit_wgmma();
    };
    const auto finish = [&](Stage<Math>& stage) {
      wait_for_wgmma<0>();
      pin_registers(sums[0]);
      pin_registers(sums[1]);
      stage.drained.arrive();
    };

    // Nothing runs from one round into the next, or the assembler would hold the operands of every
    // width at once, run out of registers and serialise. The other warpgroup fills the gap.
    Fragments even, odd;
    decode_block(0, even);
#pragma unroll 1
    for (; blocks >= kPanelBlocks; blocks -= kPanelBlocks) {
      Stage<Math>& stage = cursor.stage();
      start_block(0, even);
      decode_block(1, odd);
      start_block(1, odd);
      cursor.advance();
      wait_for_wgmma<1>();
      if (blocks > kPanelBlocks) {
        cursor.wait_until_filled();
        decode_block(0, even);
      }
      finish(stage);
    }
    if (blocks > 0) {
      start_block(0, even);
      finish(cursor.stage());
      cursor.advance();
    }
  }
};

void run(const Params& p, Context& context) {
  if (p.mxfp8) return run_mxfp8(p, context);
  if (direct::suits(p)) return direct::run(p, context);
  with_dtype(p.dtype, [&]<class T>() {
    const Work work = sort(p, Math<T>::kBatchUnits, context);
    launch_gemm<Math<T>>(p, work, context);
    combine(p, work, context);
  });
}

}  // namespace archwheel::mxfp4_moe::sm90a
