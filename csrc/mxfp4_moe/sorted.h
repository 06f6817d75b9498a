// The path for many tokens an expert. A sort copies each token into a slot for each of its
// experts, a variant's kernel runs both projections on batches of slots, and `combine` adds up.
#pragma once

#include "mxfp4_moe/params.h"

namespace archwheel::mxfp4_moe::sorted {

// Each expert's slots are padded to whole units. What the padding holds reaches no output.
inline constexpr int kUnitSlots = 16;

// Activations lie as [columns / 64][slots][64], so that a batch's share of a panel is one range.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelBlocks = kPanelColumns / kBlockColumns;
inline constexpr int kPanelRowBytes = kPanelColumns * 2;
inline constexpr int kUnitBytes = kUnitSlots * kPanelRowBytes;

// Consecutive slots of one expert.
struct alignas(16) Batch {
  int16_t expert;
  int16_t units;
  int first_slot;
  int finished_strips;  // of the gate-up projection
  int rounded_slots;    // where rounding its results to 8 bits is a step of its own
};

struct Queue {
  int batch_count;
  int next_task;
  int next_rounding;
};

struct Placement {
  int expert;
  int slot;
  float weight;
};

struct Work {
  uint8_t* tokens;  // the inputs, and then each batch's outputs in their place
  uint8_t* activations;
  float* slot_scales;     // for 8-bit inputs with one scale a slot
  Placement* placements;  // [pairs]
  Batch* batches;
  Queue* queue;
  int64_t panel_bytes;
  int most_batches;
};

// The tokens are sorted in consecutive ranges.
struct Ranges {
  int* counts;  // [ranges, experts]
  int count;
  int tokens;  // in each range
};

inline constexpr int kMaxRanges = 64;

struct Counted {
  Work work;
  Ranges ranges;
};

// Allocates the scratch memory and routes the tokens. scatter.cuh has the sort's other half.
Counted count(const Params& p, int batch_units, Context& context);
// The whole sort, for 16-bit inputs.
Work sort(const Params& p, int batch_units, Context& context);
void combine(const Params& p, const Work& work, const Context& context);

}  // namespace archwheel::mxfp4_moe::sorted
