#include "sink_attention/routing.cuh"

namespace archwheel::sink_attention::sm80 {

void run(const Params& p, Context& context) { route(p, context, decode, prefill); }

}  // namespace archwheel::sink_attention::sm80
