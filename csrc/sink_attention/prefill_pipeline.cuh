// The ring through which the sm90a prefill's loading warps feed its multiplying warpgroups, and the
// loading side of it.
//
// A step is one tile of keys and values for one block of rows. Each of four warps walks the whole
// schedule and fills one stage, so that their page look-ups overlap. A block's queries arrive with
// its first step.
#pragma once

#include "common/ptx_sm90a.cuh"
#include "sink_attention/tile.cuh"

namespace archwheel::sink_attention::sm90a {

inline constexpr int kStages = kWarpgroupSize / kWarpSize;
inline constexpr int kWarpgroupRows = 64;
inline constexpr int kMaxHeads = 512;

template <int HeadDim, int TileKeys, int Warpgroups>
struct PrefillShape {
  static constexpr int D = HeadDim;
  static constexpr int kKeys = TileKeys;
  static constexpr int kWarpgroups = Warpgroups;  // that multiply
  static constexpr int kRows = kWarpgroups * kWarpgroupRows;
  static constexpr int kThreads = (kWarpgroups + 1) * kWarpgroupSize;
  static constexpr int kRowBuffers = D == 64 ? 3 : 2;
};

struct PrefillPlan {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  Divisor block_rows;  // whole tokens
  Divisor box_keys;    // what one copy takes; it never crosses a page
  Divisor kv_heads;
  int blocks;
  int decode_tokens;
};

struct alignas(8) Step {
  static constexpr uint32_t kFirst = 1 << 2;
  static constexpr uint32_t kLast = 1 << 3;
  static constexpr uint32_t kMasked = 1 << 4;
  static constexpr uint32_t kStop = 1 << 5;

  uint32_t flags;  // the low two bits name the row buffer
  int position;    // of the block's first row, counted from the tile's first key

  __device__ int buffer() const { return flags % kFirst; }
  __device__ bool is(uint32_t flag) const { return flags & flag; }
};

template <class Shape>
struct PrefillShared {
  Tile<Shape::kRows, Shape::D> rows[Shape::kRowBuffers];  // the queries, then the output
  KeyValueTile<Shape::kKeys, Shape::D> stages[kStages];
  float sinks_log2[kMaxHeads];
  RowBlock blocks[Shape::kRowBuffers];
  Step steps[kStages];
  Mbarrier filled[kStages];
  Mbarrier drained[kStages];
  Mbarrier landed[kStages];  // for a step that needs cleaning before it counts as filled
  Mbarrier stored[Shape::kRowBuffers];

  __device__ void init_barriers() {
    constexpr int kWarps = Shape::kRows / kWarpRows;
    if (threadIdx.x < kStages) {
      filled[threadIdx.x].init(1);
      landed[threadIdx.x].init(1);
      drained[threadIdx.x].init(kWarps);
      if (threadIdx.x < Shape::kRowBuffers) stored[threadIdx.x].init(kWarps);
      fence_barrier_init();
    }
    __syncthreads();
  }
};

template <class Shape>
class StageLoader {
 public:
  __device__ StageLoader(const Params& p, const PrefillPlan& plan, PrefillShared<Shape>& shared,
                         int stage)
      : p_(p), plan_(plan), shared_(shared), stage_(stage), skip_(stage) {}

  // Thread blocks take row blocks from the last to the first, in alternating directions, which
  // evens out their falling lengths. Each lane finds one.
  __device__ void run() {
    for (int first_round = 0; first_round * gridDim.x < plan_.blocks; first_round += kWarpSize) {
      const int round = first_round + lane_index();
      const int work = plan_.blocks - 1 - round * gridDim.x -
                       (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
      const int place = plan_.kv_heads.divide(max(work, 0));
      const RowBlock mine = work < 0 ? RowBlock{}
                                     : find_prefill_block(p_, place, work - place * p_.kv_heads,
                                                          plan_.block_rows, plan_.decode_tokens);
      for (unsigned lanes = __ballot_sync(kAllLanes, mine.rows > 0); lanes != 0;
           lanes &= lanes - 1) {
        const auto take = [&](int value) {
          return __shfl_sync(kAllLanes, value, __ffs(lanes) - 1);
        };
        const Sequence& sequence = mine.sequence;
        load_block({{take(sequence.index), take(sequence.first_token), take(sequence.tokens),
                     take(sequence.keys)},
                    take(mine.kv_head),
                    take(mine.first_row),
                    take(mine.rows)});
      }
    }
    if (skip_ == 0 && lane_index() == 0) {
      shared_.drained[stage_].wait(drained_parity_);
      shared_.steps[stage_] = {Step::kStop};
      shared_.filled[stage_].arrive();
    }
  }

 private:
  static constexpr int kKeys = Shape::kKeys;
  static constexpr int kPanels = Shape::D / kPanelColumns;
  static constexpr int kFirstValueLane = kWarpSize / 2;

  __device__ int round_down_to_box(int keys) const {
    return plan_.box_keys.divide(keys) * plan_.box_keys.value;
  }

  __device__ void load_block(const RowBlock& block) {
    const int begin =
        p_.block_table == nullptr ? block.key_begin(p_) : round_down_to_box(block.key_begin(p_));
    const int end = block.key_end(p_);
    // Rows that see no key still take one step, which writes their zeros.
    const int steps = max(ceil_div(end - begin, kKeys), 1);
    for (; skip_ < steps; skip_ += kStages) {
      const int key = begin + skip_ * kKeys;
      const uint32_t flags = buffer_ | (skip_ == 0 ? Step::kFirst : 0) |
                             (skip_ == steps - 1 ? Step::kLast : 0) |
                             (block.needs_mask(p_, key, kKeys) ? Step::kMasked : 0);
      load_step(block, key, end, {flags, block.position(p_, 0) - key});
    }
    skip_ -= steps;
    if (++buffer_ == Shape::kRowBuffers) {
      buffer_ = 0;
      stored_parity_ ^= 1;
    }
  }

  __device__ void load_step(const RowBlock& block, int key, int end, Step step) {
    auto& tiles = shared_.stages[stage_];
    const int row = lane_index() % kFirstValueLane * plan_.box_keys.value;
    const bool wanted = row < kKeys && key + row < end;
    const int entry = wanted ? load_page(p_, block.sequence.index, key + row) : 0;
    // Slots past the sequence's end may hold NaN, which a weight of zero would not hide.
    const int real_rows = block.sequence.keys - key;
    const int copied_rows = min(round_down_to_box(end - key + plan_.box_keys.value - 1), kKeys);
    const bool cleans = copied_rows > real_rows;
    Mbarrier& barrier = cleans ? shared_.landed[stage_] : shared_.filled[stage_];

    shared_.drained[stage_].wait(drained_parity_);
    drained_parity_ ^= 1;
    if (step.is(Step::kFirst)) shared_.stored[buffer_].wait(stored_parity_);
    __syncwarp();
    if (lane_index() == 0) announce(block, step, barrier);
    __syncwarp();
    if (row < kKeys) {
      const bool values = lane_index() >= kFirstValueLane;
      // The page after the last is outside the tensor, and arrives as zeros.
      const int page = wanted ? checked_page(p_, entry) : p_.pages;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        copy_box(shared_address((values ? tiles.v : tiles.k).panels[panel][row]),
                 values ? plan_.v : plan_.k,
                 {panel * kPanelColumns, slot_in_page(p_, key + row), block.kv_head, page},
                 barrier);
      }
    }
    if (cleans) clear_values(real_rows, copied_rows);
  }

  __device__ void announce(const RowBlock& block, Step step, Mbarrier& barrier) {
    const bool first = step.is(Step::kFirst);
    const int query_bytes = plan_.block_rows.value * Shape::D * sizeof(uint16_t);
    shared_.steps[stage_] = step;
    if (first) shared_.blocks[buffer_] = block;
    barrier.arrive_expecting(sizeof(shared_.stages[0]) + (first ? query_bytes : 0));
    if (!first) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_box(shared_address(shared_.rows[buffer_].panels[panel]), plan_.q,
               {panel * kPanelColumns, block.head(p_, 0), block.token(p_, 0)}, barrier);
    }
  }

  __device__ void clear_values(int begin_row, int end_row) {
    constexpr int kChunks = kPanels * kPanelChunks;
    shared_.landed[stage_].wait(landed_parity_);
    landed_parity_ ^= 1;
#pragma unroll 1
    for (int i = begin_row * kChunks + lane_index(); i < end_row * kChunks; i += kWarpSize) {
      *shared_.stages[stage_].v.chunk(i / kChunks, i % kChunks) = {};
    }
    fence_async_proxy();
    __syncwarp();
    if (lane_index() == 0) shared_.filled[stage_].arrive();
  }

  const Params& p_;
  const PrefillPlan& plan_;
  PrefillShared<Shape>& shared_;
  const int stage_;
  int skip_;  // other warps' steps before this warp's next
  int buffer_ = 0;
  uint32_t drained_parity_ = 1;
  uint32_t stored_parity_ = 1;
  uint32_t landed_parity_ = 0;
};

}  // namespace archwheel::sink_attention::sm90a
