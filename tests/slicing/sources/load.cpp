// Loads a library, and writes every fatbin that it hands to the CUDA runtime to standard output.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>

struct Fatbin {
  uint64_t magic, size;
};

struct Wrapper {
  int magic, version;
  const Fatbin* fatbin;
  const Fatbin** units;  // in version 2, the inputs of a device link
};

static void print(const Fatbin* fatbin) {
  fwrite(fatbin, 1, sizeof *fatbin + fatbin->size, stdout);
}

extern "C" {
void* __cudaRegisterFatBinary(Wrapper* wrapper) {
  print(wrapper->fatbin);
  for (auto unit = wrapper->units; wrapper->version == 2 && *unit; ++unit) print(*unit);
  return wrapper;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
void __cudaUnregisterFatBinary() {}
}

int main(int, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_LAZY);
  if (!library) return fputs(dlerror(), stderr), 1;
  return reinterpret_cast<int (*)()>(dlsym(library, "host_check"))() == 42 ? 0 : 2;
}
