// Holds back the launches of one op call, to hand them to the driver at once.
#pragma once

#include <cstddef>
#include <span>

#include "common/launch.h"

namespace archwheel {

class LaunchGroup {
 public:
  static constexpr int kMaxLaunches = 4;

  explicit LaunchGroup(Context& context) : context_(context) { context_.launch_group = this; }
  ~LaunchGroup() { context_.launch_group = nullptr; }

  // Copies the arguments.
  void add(const KernelLaunch& launch, std::span<const size_t> argument_sizes);
  void submit();

 private:
  struct Arguments {
    void* pointers[kMaxKernelArguments];
    std::byte bytes[kMaxKernelArgumentBytes];
  };

  Context& context_;
  KernelLaunch launches_[kMaxLaunches];
  Arguments arguments_[kMaxLaunches];
  int count_ = 0;
};

// The kernels that `body` launches cost about the host time of one. They reach the stream late, so
// `body` must put nothing else on it.
template <class Body>
void launch_together(Context& context, Body body) {
  LaunchGroup group(context);
  body();
  group.submit();
}

}  // namespace archwheel
