// ptxas 13.0 gives the hinted copy an odd descriptor on every SM, and compiles the other well.
template <bool kHinted>
__device__ void copy_stages(const int4* data, int4* out, int stages) {
  extern __shared__ int4 ring[];
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  for (int stage = 0; stage < stages; ++stage) {
    unsigned to = __cvta_generic_to_shared(ring + stage % 3 * 128 + threadIdx.x);
    const int4* from = data + stage * 128 + threadIdx.x;
    if constexpr (kHinted) {
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to),
                   "l"(from), "l"(policy));
    } else {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
    }
    asm volatile("cp.async.wait_all;");
    __syncthreads();
    out[stage * 128 + threadIdx.x] = ring[threadIdx.x ^ 1];
  }
}

extern "C" __global__ void hinted(const int4* data, int4* out, int stages) {
  copy_stages<true>(data, out, stages);
}

extern "C" __global__ void plain(const int4* data, int4* out, int stages) {
  copy_stages<false>(data, out, stages);
}

extern "C" __global__ void spills(int* data) {
  int own[64];
  for (int i = 0; i < data[65]; ++i) own[data[i]] = i;
  data[0] = own[data[64]];
}
