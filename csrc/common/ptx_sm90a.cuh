// PTX instructions of SM 9.0 alone (warpgroup MMA, register hand-over), and the cluster
// operations that its kernels use with them.
#pragma once

#include "common/ptx_sm90.cuh"
#include "common/wgmma_shapes.cuh"

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "these instructions need sm_90a; check the suffix in the kernel table"
#endif

namespace archwheel {

inline constexpr int kWarpgroupSize = 4 * kWarpSize;

// A wgmma operand in shared memory: rows of 128 bytes, chunk c (16 bytes) of row r stored at chunk
// c ^ (r % 8). Row 0 lies on a 1024-byte boundary.
//
// Ordinarily a row is one index of M or N and holds 64 of K: advance by 32 bytes for the next 16
// of K. In a transposed B a row is one index of K and holds 64 of N: advance by 16 rows, and give
// the distance to the next 64 of N as `panel_bytes`.
class MatrixDescriptor {
 public:
  __device__ explicit MatrixDescriptor(uint32_t address, uint32_t panel_bytes = 16)
      : low_((address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16) {}

  __device__ MatrixDescriptor advanced(uint32_t bytes) const {
    MatrixDescriptor result = *this;
    result.low_ += bytes >> 4;
    return result;
  }

  __device__ uint64_t bits() const {
    constexpr uint64_t kEightRowsApart = uint64_t{1024 >> 4} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | kEightRowsApart | low_;
  }

 private:
  uint32_t low_;
};

// Starts sum (64 x N, float32) = a (64 x 16) * b (16 x N), added to `sum` if `accumulate`. N is a
// multiple of 8 up to 64, or of 16 up to 256. Warp w of the warpgroup holds rows 16w to 16w + 15,
// of `sum` and of `a`, laid out as for mma().
template <class T, bool TransposeB = false, int Tiles>
__device__ inline void wgmma(float (&sum)[Tiles][4], const uint32_t (&a)[4], MatrixDescriptor b,
                             bool accumulate = true) {
  WgmmaShape<8 * Tiles>::template run<T, TransposeB>(sum, a, b.bits(), accumulate);
}

template <class T, bool TransposeB = false, int Tiles>
__device__ inline void wgmma(float (&sum)[Tiles][4], MatrixDescriptor a, MatrixDescriptor b,
                             bool accumulate = true) {
  WgmmaShape<8 * Tiles>::template run<T, TransposeB>(sum, a.bits(), b.bits(), accumulate);
}

// The same for a (64 x 32, e5m2) and b (32 x N, e4m3). It adds with only 14 bits of precision.
template <int Tiles>
__device__ inline void wgmma_float8(float (&sum)[Tiles][4], const uint32_t (&a)[4],
                                    MatrixDescriptor b, bool accumulate) {
  WgmmaShape<8 * Tiles>::run_float8(sum, a, b.bits(), accumulate);
}

// Between writing a wgmma's registers and starting it.
__device__ inline void fence_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ inline void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across this point. Call it on a wgmma's
// registers before fence_wgmma() and after wait_for_wgmma().
template <class Word, int Tiles>
__device__ inline void pin_registers(Word (&fragments)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("" : "+f"(fragments[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(fragments[i / 4][i % 4])::"memory");
    }
  }
}

// For a whole warpgroup, in a kernel with __launch_bounds__(threads, 1). Multiples of 8.
template <int Registers>
__device__ inline void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// The two halves of a barrier among all threads of a cluster. The arrival orders no memory access,
// and so does not wait for earlier stores.
__device__ inline void arrive_cluster_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Writes to the place of `target` in block `rank` of the cluster, which must be running. The bytes
// count toward that block's `barrier`.
template <class Vector>
__device__ inline void send_to_block(int rank, Vector& target, Vector value, Mbarrier& barrier) {
  const auto there = [&](uint32_t address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
  };
  const uint32_t address = there(shared_address(&target));
  if constexpr (std::is_same_v<Vector, float4>) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
        "[%1];" ::"r"(address),
        "r"(there(barrier.address())), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
        : "memory");
  } else {
    static_assert(std::is_same_v<Vector, float>);
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(address),
        "r"(there(barrier.address())), "f"(value)
        : "memory");
  }
}

}  // namespace archwheel
