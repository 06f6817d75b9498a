#include "common/launch.cuh"
#include "probe/params.h"

namespace archwheel::probe::sm80 {

__global__ void __launch_bounds__(32) fill_kernel(const Params p) { *p.out = 80; }

void run(const Params& p, Context& context) { launch<fill_kernel, 0>(context, {1, 1}, p); }

}  // namespace archwheel::probe::sm80
