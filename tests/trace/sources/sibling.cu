__global__ void sibling_kernel(int* out) { *out = 1; }
__global__ void unrelated_kernel(int* out) { *out = 2; }

void in_sibling(double) { sibling_kernel<<<1, 1>>>(nullptr); }
void unrelated(double) { unrelated_kernel<<<1, 1>>>(nullptr); }
void sibling_host_only(double) {}
