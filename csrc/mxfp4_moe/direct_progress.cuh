// The counters by which the blocks of the direct path's one launch wait for each other.
//
// They lie in uninitialised scratch memory, and clearing them first would cost a launch. So block 0
// clears them and then writes a random 64-bit mark, which the others await. The block that ends the
// last slice erases the mark, ready for the next call or graph replay to use the same memory.
//
// Order: a block's stores, its barrier, one thread's release on the mark or a counter; then one
// thread's acquire in the other block, that block's barrier, and its loads.
//
// A block waits only for blocks with lower numbers. GPUs start those first, but CUDA does not
// promise it, so every wait has a limit.
#pragma once

#include <random>

#include "mxfp4_moe/arithmetic.cuh"

namespace archwheel::mxfp4_moe::direct {

// Inlined, the wait's way out by a trap makes the main loop spill on SM 8.x.
template <class Word>
__device__ __noinline__ void wait_out_of_line(const Word* word, Word value) {
  wait_until_equal(word, value);
}

struct Progress {
  uint64_t* mark;
  int* counters;
  uint64_t mark_value;
  int down_slices;
  int most_batches;

  static uint64_t random_mark() {
    static const uint64_t value = [] {
      std::random_device source;
      return std::uniform_int_distribution<uint64_t>(1)(source);
    }();
    return value;
  }

  __host__ __device__ int counter_count() const { return 1 + down_slices + most_batches; }

  // For one warp of block 0.
  __device__ void clear() const {
    for (int i = lane_index(); i < counter_count(); i += kWarpSize) counters[i] = 0;
    __syncwarp();
    if (lane_index() == 0) store_release(mark, mark_value);
  }

  // The rest are for one thread of a block, and this one comes first.
  __device__ void wait_until_cleared() const { wait_out_of_line(mark, mark_value); }

  __device__ void finish_gate_up(int batch) const { add_release(gate_up_counter(batch), 1); }

  __device__ void wait_for_gate_up(int batch, int slices) const {
    wait_out_of_line(gate_up_counter(batch), slices);
  }

  // Whether every batch has now finished the slice.
  __device__ bool finish_down(int slice, int batches) const {
    return fetch_add_acquire_release(counters + 1 + slice, 1) + 1 >= batches;
  }

  __device__ void end_slice() const {
    if (fetch_add_acquire_release(counters, 1) + 1 == down_slices) *mark = 0;
  }

 private:
  __device__ int* gate_up_counter(int batch) const { return counters + 1 + down_slices + batch; }
};

}  // namespace archwheel::mxfp4_moe::direct
