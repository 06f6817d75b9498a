#include "sink_attention/routing.h"

namespace archwheel::sink_attention::sm90a {

void run(const Params& p, Context& context) { route(p, context, decode, prefill); }

}  // namespace archwheel::sink_attention::sm90a
