// The path for many tokens an expert. `sort` copies each token into a slot for each of its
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
  int expert;
  int first_slot;
  int units;
  int finished_strips;  // of the gate-up projection
};

struct Queue {
  int batch_count;
  int next_task;
};

struct Placement {
  int expert;
  int slot;
  float weight;
};

struct Work {
  uint8_t* tokens;  // the inputs, and then each batch's outputs in their place
  uint8_t* activations;
  Placement* placements;  // [pairs]
  Batch* batches;
  Queue* queue;
  int64_t panel_bytes;
  int most_batches;
};

Work sort(const Params& p, int batch_units, Context& context);
void combine(const Params& p, const Work& work, const Context& context);

}  // namespace archwheel::mxfp4_moe::sorted
