// A unit for every GPU, with host code that uses what lies after the fatbins in the file.
#include <stdexcept>
#include <string>

// Makes each cubin larger than the 64 KiB page of an Arm kernel.
__device__ int table[20000] = {1, 2, 3};

#ifdef SEPARATE
__device__ int twice(int value);
#else
__device__ int twice(int value) { return 2 * value; }
#endif

__global__ void fill(int* out) { *out = twice(table[2]); }

extern "C" int launch_fill(int* out) {
  fill<<<1, 1>>>(out);
  return cudaGetLastError();
}

// Unwinding reads .eh_frame and .gcc_except_table.
extern "C" int host_check() {
  static thread_local std::string text = "forty-two";
  try {
    throw std::runtime_error(text);
  } catch (const std::exception& error) {
    return error.what() == std::string("forty-two") ? 42 : 0;
  }
}
