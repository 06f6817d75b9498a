// Which kernel serves which sequence. Lengths live on the device, so the host picks one threshold:
// sequences of up to that many query tokens are decoded, and longer ones prefilled.
#pragma once

#include "sink_attention/params.h"

namespace archwheel::sink_attention {

inline constexpr int kDecodeRows = 16;

struct Routing {
  int decode_tokens;  // 0: no decode launch
  bool prefills;

  explicit Routing(const Params& p) {
    // Decode reads the keys again for each 16 rows; past two, prefill is quicker.
    constexpr int kShortRows = 2 * kDecodeRows;
    const int64_t longest_rows = int64_t{p.max_seqlen_q} * p.group.value;
    if (p.batch > 0 && (p.max_seqlen_q <= 1 || longest_rows <= kShortRows)) {
      decode_tokens = std::max(p.max_seqlen_q, 1);
      prefills = false;
    } else {
      const bool all_longest = int64_t{p.max_seqlen_q} * p.batch <= p.tokens;
      decode_tokens = all_longest ? 0 : std::max(kDecodeRows / p.group.value, 1);
      prefills = true;
    }
  }
};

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
