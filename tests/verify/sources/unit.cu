// One translation unit of somebody else's extension: kernel NAME and its launcher.
#include <cstdio>

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

#ifndef STUB_ON
#define STUB_ON -1
#endif

namespace toy {

__global__ void JOIN(NAME, _kernel)(int* out) {
#if __CUDA_ARCH__ == STUB_ON
  printf("this GPU is not supported\n");
#else
  *out = 1;
#endif
}

}  // namespace toy

void JOIN(launch_, NAME)(int* out) { toy::JOIN(NAME, _kernel)<<<1, 1>>>(out); }
