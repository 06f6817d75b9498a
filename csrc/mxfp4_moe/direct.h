// The path for a few tokens an expert, where reading the weights is all that counts.
#pragma once

#include "mxfp4_moe/params.h"

namespace archwheel::mxfp4_moe::direct {

inline constexpr int kMaxDirectPairs = 1024;

// Whether this path beats one that starts to win at `tokens_per_expert` on average.
bool suits(const Params& p, int tokens_per_expert);

void run(const Params& p, Context& context);

}  // namespace archwheel::mxfp4_moe::direct
