// Kernels that write their results. Below SM 9.0, the first four lose the helper that does the
// work.
#include <cassert>
#include <cstdio>

#if __CUDA_ARCH__ >= 900
#define TERM(instead) return x[i] * x[i]
#else
#define TERM(instead) \
  instead;            \
  return 0
#endif
#define SUM(name, instead, scale)                                       \
  __device__ int name##_term(int* x, int i) { TERM(instead); }          \
  extern "C" __global__ void name(int* x, int n) {                      \
    int sum = 0;                                                        \
    for (int i = threadIdx.x; i < n; i += 32) sum += name##_term(x, i); \
    x[n + threadIdx.x] = sum + scale;                                   \
  }

SUM(blames_gpu, (printf("needs a newer GPU\n"), __trap()), x[0])
SUM(asserts_false, assert(false), x[0])
SUM(traps, __trap(), 0)
SUM(returns_zero, , 0)

extern "C" __global__ void checks_bounds(int* x, int n) {
  assert(x[0] < n);
  x[x[0]] = n;
}

extern "C" __global__ void waits_a_while(volatile int* x, int n) {
  for (int tries = 0; x[0] == 0; ++tries) {
    if (tries == n) printf("timed out\n"), __trap();
  }
  x[1] = n;
}

extern "C" __global__ void fills(int* x, int n) { x[threadIdx.x] = n; }
