// For SMs with 227 KiB of shared memory. A block that fills its SM makes the next kernel's block
// start just as this one ends, so that block's prefetch covers the gap between the two kernels
// without competing with this one's loads.
#include "fused_a_gemm/bulk_ring.cuh"

namespace archwheel::fused_a_gemm::sm90_227k {

constexpr int kRingKib = 192;
// What memory delivers to an SM in the microsecond or so between kernels.
constexpr int kPrefetchedSteps = 2;

void run(const Params& p, Context& context) {
  if (!one_block_per_sm(p, context) || p.k <= kStepColumns || !suits_tensor_copies(p))
    return sm90::run(p, context);
  launch_ring<kRingKib>(p, context, kPrefetchedSteps);
}

}  // namespace archwheel::fused_a_gemm::sm90_227k
