#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>

#include "launchers.h"

// Each op's kernels have numbers of their own, so a test sees any that come from a neighbour.
template <int Number>
__global__ void numbered(int* out) {
  *out = Number;
}

template <int Number>
void launch() {
  numbered<Number><<<1, 1>>>(nullptr);
}

namespace {

struct Plan {
  virtual ~Plan() = default;
  virtual void run() = 0;
};

template <int Number>
struct NumberedPlan : Plan {
  void run() override { launch<Number>(); }
};

// Hides a value from the optimiser, which would otherwise make the call direct.
template <class T>
T opaque(T value) {
  T volatile copy = value;
  return copy;
}

using Launcher = void (*)();
const Launcher kTable[] = {launch<60>, launch<61>, launch<62>};
const Launcher kNextTable[] = {launch<70>, launch<71>, launch<72>};
void (*kernel_table[])(int*) = {numbered<80>, numbered<81>};
std::function<void()> global_function = [] { launch<100>(); };
std::function<void()> next_global_function = launch<110>;
const std::map<int, Launcher> kMap = {{0, launch<120>}, {1, launch<121>}, {2, launch<122>}};
const std::unordered_map<int, std::function<void()>> kHashMap = {
    {0, launch<130>}, {1, launch<131>}, {2, launch<132>}};
Launcher stored_launcher;

}  // namespace

void first(double) { launch<10>(); }
void second(double) { launch<20>(); }

void by_switch(double choice) {
  switch (static_cast<int>(choice)) {
    case 0:
      return launch<30>();
    case 1:
      return launch<31>();
    case 2:
      return launch<32>();
    case 3:
      return launch<33>();
    case 4:
      return launch<34>();
    case 5:
      return launch<35>();
  }
}

void by_virtual_call(double) {
  NumberedPlan<40> plan;
  opaque<Plan*>(&plan)->run();
}

void by_other_virtual_call(double) {
  opaque<Plan*>(std::make_unique<NumberedPlan<50>>().get())->run();
}
void by_table(double choice) { kTable[static_cast<int>(choice)](); }
void by_next_table(double choice) { kNextTable[static_cast<int>(choice)](); }
void by_kernel_table(double choice) { kernel_table[static_cast<int>(choice)]<<<1, 1>>>(nullptr); }

void by_local_function(double) {
  std::function<void()> function = [] { launch<90>(); };
  (*opaque(&function))();
}

void by_global_function(double) { global_function(); }
void by_next_global_function(double) { next_global_function(); }
void by_map(double choice) { kMap.at(static_cast<int>(choice))(); }
void by_hash_map(double choice) { kHashMap.at(static_cast<int>(choice))(); }

void by_lazy_map(double choice) {
  static const std::map<int, Launcher> map = {{0, launch<140>}, {1, launch<141>}};
  map.at(static_cast<int>(choice))();
}

// Weak, so that the library loads on a machine with no driver.
#pragma weak cuLaunchKernel
void by_driver(double) {
  cuLaunchKernel(opaque<CUfunction>(nullptr), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

void host_only(double) {
  int device;
  cudaGetDevice(&device);
}

void set_launcher(double choice) { stored_launcher = choice > 0 ? launch<150> : launch<151>; }
void call_launcher(double) { stored_launcher(); }
int64_t make_plan(double) { return reinterpret_cast<int64_t>(new NumberedPlan<160>); }
void run_plan(int64_t plan) { reinterpret_cast<Plan*>(plan)->run(); }

void calls_sibling(double choice) {
  launch<170>();
  in_sibling(choice);
}
