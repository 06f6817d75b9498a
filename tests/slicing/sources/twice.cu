// Linked to main.cu on the device, with -rdc.
__device__ int padding[20000] = {0, 1};

__device__ int twice(int value) { return 2 * value + padding[value - 3]; }
