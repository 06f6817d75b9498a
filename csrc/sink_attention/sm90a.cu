#include "common/launch_group.h"
#include "sink_attention/routing.h"

namespace archwheel::sink_attention::sm90a {

void run(const Params& p, Context& context) {
  const Routing routing(p);
  launch_together(context, [&] {
    if (routing.decode_tokens > 0) decode(p, routing.decode_tokens, context);
    if (routing.prefills) prefill(p, routing.decode_tokens, context);
  });
}

}  // namespace archwheel::sink_attention::sm90a
