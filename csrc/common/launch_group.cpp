#include "common/launch_group.h"

#include <cstring>
#include <utility>

#include "common/launch_graph.h"

namespace archwheel {

void LaunchGroup::add(const KernelLaunch& launch, std::span<const size_t> argument_sizes) {
  if (count_ == kMaxLaunches) submit();
  Arguments& copy = arguments_[count_];
  std::byte* next = copy.bytes;
  for (size_t i = 0; i < argument_sizes.size(); next += argument_sizes[i++]) {
    copy.pointers[i] = std::memcpy(next, launch.arguments[i], argument_sizes[i]);
  }
  launches_[count_] = launch;
  launches_[count_++].arguments = copy.pointers;
}

void LaunchGroup::submit() {
  const std::span launches(launches_, std::exchange(count_, 0));
  if (launches.size() > 1 && launch_as_graph(launches, context_.stream())) return;
  for (const KernelLaunch& launch : launches) launch_now(launch, context_.stream());
}

}  // namespace archwheel
