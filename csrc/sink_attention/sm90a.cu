#include "sink_attention/routing.cuh"

namespace archwheel::sink_attention::sm90a {

void run(const Params& p, Context& context) { route(p, context, decode, prefill); }

}  // namespace archwheel::sink_attention::sm90a
