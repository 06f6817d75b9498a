// Below 9.0 it only reads. That it is dead there shows only in its code for another GPU.
__global__ void watcher(volatile int* flag, int* out) {
  while (*flag == 0) {
  }
#if __CUDA_ARCH__ >= 900
  *out = 1;
#endif
}
