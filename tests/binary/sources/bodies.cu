// One kernel for each kind of body. Its name starts with the kind that it must be given.
#include <cassert>
#include <cstdio>

#define KERNEL extern "C" __global__ void

__device__ __noinline__ void store_one(float* p) { *p = 1; }
__device__ __noinline__ void give_up() { __trap(); }

// CUTLASS's replacement for an instruction that the target lacks.
__device__ __forceinline__ void unsupported() {
  printf("unsupported\n");
  __brkpt();
}

KERNEL works_tiny(float* p) { *p = 1; }
KERNEL works_atomic(int* p) { atomicAdd(p, 1); }
KERNEL works_exchange(int* p) { atomicCAS(p, 0, 1); }
KERNEL works_generic_pointer(float** p) { **p = 1; }
KERNEL works_surface(cudaSurfaceObject_t s) { surf2Dwrite(1.f, s, 0, 0); }
KERNEL works_in_a_function(float* p) { store_one(p); }
KERNEL works_by_pointer(void (*function)()) { function(); }
KERNEL works_by_freeing(void* p) { free(p); }
KERNEL works_and_prints(float* p) { printf("%f\n", *p = 1); }
KERNEL works_after_checks(float* p, int n) {
  for (int i = 0; i < 3; ++i) {
    if (p[i] < n) unsupported();
    p[i + 8] = p[i + 16];
  }
}
KERNEL works_unless_it_traps(float* p, int n) {
  if (n < 0) __trap();
  assert(n < 9);
  *p = 1;
}
KERNEL works_with_4000_shared_bytes(float* p) {
  __shared__ float values[1000];
  values[threadIdx.x] = *p;
  __syncthreads();
  p[threadIdx.x] = values[999 - threadIdx.x];
}
KERNEL works_with_dynamic_shared(float* p) {
  extern __shared__ float dynamic[];
  dynamic[threadIdx.x] = *p;
  __syncthreads();
  p[threadIdx.x] = dynamic[999 - threadIdx.x];
}

KERNEL watches_a_value(const float* p) { assert(*p != 0); }
KERNEL watches_and_complains(const float* p) {
  if (*p != *p) unsupported();
}
KERNEL watches_the_clock(long cycles) {
  for (const long start = clock64(); clock64() - start < cycles;);
}

KERNEL empty(float*) {}
KERNEL empty_but_for_a_barrier() { __syncthreads(); }
KERNEL trap() { __trap(); }
KERNEL trap_by_assertion() { assert(false); }
KERNEL trap_in_a_function() { give_up(); }
KERNEL trap_before_the_work(float* p) {
  __trap();
  *p = 1;
}
KERNEL trap_by_assertion_before_the_work(float* p, int n) {
  if (threadIdx.x >= n) return;
  assert(false);
  *p = 1;
}
KERNEL trap_by_breakpoint_before_the_work(float* p) {
  __brkpt();
  *p = 1;
}
KERNEL printf_and_trap_before_the_work(float* p) {
  if (threadIdx.x == 0) printf("needs a newer GPU\n");
  __trap();
  for (int i = 0; i < p[0]; ++i) p[i + 1] = 1;
}
KERNEL printf_plain() { printf("needs a newer GPU\n"); }
KERNEL printf_then_trap(int n) {
  if (threadIdx.x == 0) printf("needs SM %d\n", n);
  __trap();
}
KERNEL gutted(float* p) {
  p[0] = 0;
  for (int i = 0; i < 4; ++i) {
    unsupported();
    p[i] += p[i + 8];
  }
}
