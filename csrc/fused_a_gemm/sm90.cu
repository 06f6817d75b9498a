// Bulk copies and dependent launch within the 99 KiB that every SM from 9.0 on has.
#include "fused_a_gemm/bulk_ring.cuh"

namespace archwheel::fused_a_gemm::sm90 {

constexpr int kRingKib = 96;
// Smaller rings let more blocks share an SM.
constexpr int kSharingRingKib = 72;
constexpr int kSmallRingKib = 48;
constexpr int kPrefetchedSteps = 1;

void run(const Params& p, Context& context) {
  if (!suits_tensor_copies(p)) return sm80::run(p, context);
  if (p.k <= kStepColumns || needs_smaller_ring(p, context, kSharingRingKib * 1024)) {
    return launch_ring<kSmallRingKib>(p, context, kPrefetchedSteps);
  }
  if (!one_block_per_sm(p, context))
    return launch_ring<kSharingRingKib>(p, context, kPrefetchedSteps);
  launch_ring<kRingKib>(p, context, kPrefetchedSteps);
}

}  // namespace archwheel::fused_a_gemm::sm90
