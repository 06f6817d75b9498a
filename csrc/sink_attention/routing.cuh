// Which kernel serves which sequence. Lengths live on the device, so the host picks one threshold:
// sequences of up to that many query tokens are decoded, and longer ones prefilled.
#pragma once

#include "sink_attention/prefill_grid.cuh"
#include "sink_attention/tile.cuh"

namespace archwheel::sink_attention {

// The most rows for which decode reads the keys only once.
inline constexpr int kDecodeRows = 64;

struct DecodeShare {
  int tokens;  // of the longest sequence that it serves
  bool is_beside_prefill;
};

using Decode = void(const Params& p, DecodeShare share, Context& context);
// Leaves the sequences that it split to sm80::merge_prefill().
using Prefill = PrefillGrid(const Params& p, int decode_tokens, Context& context);

inline void route(const Params& p, Context& context, Decode& decode, Prefill& prefill) {
  const int64_t longest_rows = int64_t{p.max_seqlen_q} * p.group.value;
  if (p.batch > 0 && (p.max_seqlen_q <= 1 || longest_rows <= kDecodeRows)) {
    return decode(p, {.tokens = std::max(p.max_seqlen_q, 1)}, context);
  }
  const bool all_longest = int64_t{p.max_seqlen_q} * p.batch <= p.tokens;
  const int decode_tokens = all_longest ? 0 : std::max(kWarpRows / p.group.value, 1);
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
