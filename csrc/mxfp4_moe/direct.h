// The path for a few tokens an expert, where reading the weights is all that counts.
#pragma once

#include "mxfp4_moe/params.h"

namespace archwheel::mxfp4_moe::direct {

inline constexpr int kMaxDirectPairs = 1024;

bool suits(const Params& p);
void run(const Params& p, Context& context);

}  // namespace archwheel::mxfp4_moe::direct
