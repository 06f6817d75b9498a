// What one variant's files take from another's.
#pragma once

#include "mxfp4_moe/sorted.h"

namespace archwheel::mxfp4_moe {

namespace sm80 {
void run(const Params& p, Context& context);
}

namespace sm89 {
// Sorts the tokens into the tiles of block_scaled.cuh.
sorted::Work sort_into_tiles(const Params& p, Context& context);
}  // namespace sm89

namespace sm90a {
void run_mxfp8(const Params& p, Context& context);
}

}  // namespace archwheel::mxfp4_moe
