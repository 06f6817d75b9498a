// Compiled for 9.0 and later only.
__global__ void only_hopper(int* out) { *out = 90; }

extern "C" int launch_hopper(int* out) {
  only_hopper<<<1, 1>>>(out);
  return cudaGetLastError();
}
