// Which kernel serves which sequence. Lengths live on the device, so the host picks one threshold:
// sequences of up to that many query tokens are decoded, and longer ones prefilled.
#pragma once

#include "sink_attention/params.h"

namespace archwheel::sink_attention {

inline constexpr int kDecodeRows = 16;

using Kernels = void (*)(const Params& p, int decode_tokens, Context& context);

inline void route(const Params& p, Context& context, Kernels decode, Kernels prefill) {
  // Decode reads the keys again for each 16 rows. Past twice that is slower than prefill, unless
  // the keys are so few that starting and ending take most of the time.
  constexpr int kFewKeysPerSm = 800;
  const int64_t keys = int64_t{p.batch} * p.kv_heads * p.max_visible_keys();
  const int passes = keys <= kFewKeysPerSm * context.device().multiprocessors ? 4 : 2;
  const int64_t longest_rows = int64_t{p.max_seqlen_q} * p.group.value;
  if (p.batch > 0 && (p.max_seqlen_q <= 1 || longest_rows <= passes * kDecodeRows)) {
    return decode(p, std::max(p.max_seqlen_q, 1), context);
  }
  const bool all_longest = int64_t{p.max_seqlen_q} * p.batch <= p.tokens;
  const int decode_tokens = all_longest ? 0 : std::max(kDecodeRows / p.group.value, 1);
  if (decode_tokens > 0) decode(p, decode_tokens, context);
  prefill(p, decode_tokens, context);
}

namespace sm80 {

void decode(const Params& p, int decode_tokens, Context& context);
void prefill(const Params& p, int decode_tokens, Context& context);

}  // namespace sm80

namespace sm90a {

// Each hands the calls that do not suit it to its namesake in sm80.
void decode(const Params& p, int decode_tokens, Context& context);
void prefill(const Params& p, int decode_tokens, Context& context);

}  // namespace sm90a
}  // namespace archwheel::sink_attention
