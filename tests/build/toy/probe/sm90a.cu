#include "common/launch.cuh"
#include "probe/params.h"

namespace archwheel::probe::sm90a {

__global__ void fill_kernel(const Params p) {
  asm volatile("wgmma.fence.sync.aligned;");  // Plain sm_90 refuses this.
  *p.out = 90;
}

void run(const Params& p, Context& context) { launch<fill_kernel, 0>(context, {1, 1}, p); }

}  // namespace archwheel::probe::sm90a
