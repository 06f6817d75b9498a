// Which kernel serves which sequence. Lengths live on the device, so the host picks one threshold:
// sequences of up to that many query tokens are decoded, and longer ones prefilled.
#pragma once

#include "sink_attention/prefill_grid.cuh"

namespace archwheel::sink_attention {

inline constexpr int kDecodeRows = 16;

struct DecodeShare {
  int tokens;  // of the longest sequence that it serves
  bool is_beside_prefill;
};

using Decode = void(const Params& p, DecodeShare share, Context& context);
// Leaves the sequences that it split to sm80::merge_prefill().
using Prefill = PrefillGrid(const Params& p, int decode_tokens, Context& context);

inline void route(const Params& p, Context& context, Decode& decode, Prefill& prefill) {
  // Decode reads the keys again for each 16 rows. Past twice that is slower than prefill, unless
  // the keys are so few that starting and ending take much of the time.
  const int64_t keys_per_sm =
      int64_t{p.batch} * p.kv_heads * p.max_visible_keys() / context.device().multiprocessors;
  const int passes = keys_per_sm <= 800 ? 4 : keys_per_sm <= 2400 ? 3 : 2;
  const int64_t longest_rows = int64_t{p.max_seqlen_q} * p.group.value;
  if (p.batch > 0 && (p.max_seqlen_q <= 1 || longest_rows <= passes * kDecodeRows)) {
    return decode(p, {.tokens = std::max(p.max_seqlen_q, 1)}, context);
  }
  const bool all_longest = int64_t{p.max_seqlen_q} * p.batch <= p.tokens;
  const int decode_tokens = all_longest ? 0 : std::max(kDecodeRows / p.group.value, 1);
  const PrefillGrid grid = prefill(p, decode_tokens, context);
  if (decode_tokens > 0) decode(p, {.tokens = decode_tokens, .is_beside_prefill = true}, context);
  sm80::merge_prefill(p, grid, context);
}

namespace sm80 {

Decode decode;
Prefill prefill;

}  // namespace sm80

namespace sm90a {

// Each hands the calls that do not suit it to its namesake in sm80.
Decode decode;
Prefill prefill;

}  // namespace sm90a
}  // namespace archwheel::sink_attention
