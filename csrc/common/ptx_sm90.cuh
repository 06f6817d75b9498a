// PTX instructions of SM 9.0 and later: transaction barriers, bulk copies and tensor copies.
#pragma once

#include "common/ptx.cuh"
#include "common/tensor_map.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#error "these instructions need SM 9.0; check min_sm in the kernel table"
#endif

namespace archwheel {

// Lives in shared memory. A phase ends when all arrivals and all expected bytes have come.
class Mbarrier {
 public:
  // Follow with fence_barrier_init() and a block-wide barrier.
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Waits for the end of the phase with this parity. On a fresh barrier, parity 1 has ended.
  // It needs no limit: the threads that arrive are of this block or cluster, so they are running.
  __device__ void wait(uint32_t parity) {
    uint32_t ended;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address()), "r"(parity)
          : "memory");
    } while (!ended);
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Orders this thread's ordinary shared-memory accesses with those of the copy engine and wgmma.
// A barrier alone does not: a copy that it releases can overtake reads that came before it.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Addresses and size are multiples of 16. The bytes count toward `barrier`.
__device__ inline void copy_bulk(uint32_t target, const void* source, uint32_t bytes,
                                 Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          target),
      "l"(source), "r"(bytes), "r"(barrier.address())
      : "memory");
}

// True in one lane of a converged warp. The compiler then knows that the lane runs alone.
__device__ inline bool elect_one_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// As the plain copy_bulk, with an L2 policy such as read_once_policy().
__device__ inline void copy_bulk(uint32_t target, const void* source, uint32_t bytes,
                                 Mbarrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
}

// Orders the ordinary global-memory writes that this thread has seen before its later bulk copies.
__device__ inline void fence_async_proxy_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// `map` is a __grid_constant__ kernel parameter.
__device__ inline void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies the map's box at these coordinates, innermost first. What lies outside the tensor arrives
// as zeros, and the whole box counts toward `barrier`.
template <int Rank>
__device__ inline void copy_box(uint32_t target, const TensorMap& map, const int (&at)[Rank],
                                Mbarrier& barrier) {
  static_assert(Rank >= 2 && Rank <= 4);
  if constexpr (Rank == 2) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1])
        : "memory");
  } else if constexpr (Rank == 3) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2])
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
        : "memory");
  }
}

__device__ inline void copy_box(uint32_t target, const TensorMap& map, const int (&at)[3],
                                Mbarrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(target),
      "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "l"(policy)
      : "memory");
}

}  // namespace archwheel
