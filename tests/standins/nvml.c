// A libnvidia-ml.so.1 that reports the GPUs in STANDIN_GPUS ("8.6=RTX 3090;12.1=GB10") and the
// driver in STANDIN_DRIVER ("580.65.06;13000"). A GPU written as "lost" cannot be read.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSuccess = 0, kNotFound = 6, kDriverNotLoaded = 9, kGpuIsLost = 15 };

static const char* entry(uintptr_t index) {
  const char* text = getenv("STANDIN_GPUS");
  for (; text && index > 0; --index) {
    text = strchr(text, ';');
    if (text) ++text;
  }
  return text && *text ? text : NULL;
}

const char* nvmlErrorString(int status) {
  if (status == kDriverNotLoaded) return "Driver Not Loaded";
  return status == kGpuIsLost ? "GPU is lost" : "Not Found";
}

int nvmlInit_v2(void) { return getenv("STANDIN_DRIVER") ? kSuccess : kDriverNotLoaded; }

int nvmlShutdown(void) { return kSuccess; }

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  const char* driver = getenv("STANDIN_DRIVER");
  snprintf(text, size, "%.*s", (int)strcspn(driver, ";"), driver);
  return kSuccess;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = atoi(strchr(getenv("STANDIN_DRIVER"), ';') + 1);
  return kSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  for (*count = 0; entry(*count);) ++*count;
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* handle) {
  *handle = index + 1;
  return strncmp(entry(index), "lost", 4) == 0 ? kGpuIsLost : kSuccess;
}

// "MIG-1" is a partition of GPU 1.
int nvmlDeviceGetHandleByUUID(const char* uuid, uintptr_t* handle) {
  unsigned index;
  if (sscanf(uuid, "MIG-%u", &index) != 1 || !entry(index)) return kNotFound;
  return nvmlDeviceGetHandleByIndex_v2(index, handle);
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(uintptr_t partition, uintptr_t* handle) {
  *handle = partition;
  return kSuccess;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t handle, int* major, int* minor) {
  return sscanf(entry(handle - 1), "%d.%d", major, minor) == 2 ? kSuccess : kNotFound;
}

int nvmlDeviceGetName(uintptr_t handle, char* text, unsigned size) {
  const char* name = strchr(entry(handle - 1), '=') + 1;
  snprintf(text, size, "%.*s", (int)strcspn(name, ";"), name);
  return kSuccess;
}

int nvmlDeviceGetUUID(uintptr_t handle, char* text, unsigned size) {
  snprintf(text, size, "GPU-%08x-0000-0000-0000-000000000000", (unsigned)(handle - 1));
  return kSuccess;
}
