// The ring through which the sm90a prefill's loading warps feed its multiplying warpgroups, and the
// loading side of it.
//
// A step is one tile of keys and values for one block of rows. Each of four warps walks the whole
// schedule and fills one stage, so that their page look-ups overlap. A block's queries arrive with
// its first step.
#pragma once

#include "common/ptx_sm90a.cuh"
#include "sink_attention/prefill_grid.cuh"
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
  Divisor box_keys;  // what one copy takes; it never crosses a page
  PrefillGrid grid;  // its row blocks are whole tokens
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
  PrefillWork work[Shape::kRowBuffers];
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

  // Each round of work is dealt to the thread blocks in the opposite direction from the last, which
  // evens out its falling lengths. Each lane looks up one round.
  __device__ void run() {
    for (int first_round = 0; first_round * gridDim.x < plan_.grid.size; first_round += kWarpSize) {
      const int round = first_round + lane_index();
      const int index =
          round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
      const PrefillWork mine = index < plan_.grid.size ? plan_.grid.find(p_, index) : PrefillWork{};
      for (unsigned lanes = __ballot_sync(kAllLanes, mine.block.rows > 0); lanes != 0;
           lanes &= lanes - 1) {
        load_work(work_of_lane(mine, __ffs(lanes) - 1));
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

  __device__ static PrefillWork work_of_lane(const PrefillWork& mine, int lane) {
    const auto take = [&](int value) { return __shfl_sync(kAllLanes, value, lane); };
    const RowBlock& block = mine.block;
    const Sequence sequence = {take(block.sequence.index), take(block.sequence.first_token),
                               take(block.sequence.tokens), take(block.sequence.keys)};
    return {{sequence, take(block.kv_head), take(block.first_row), take(block.rows)},
            take(mine.split),
            take(mine.splits)};
  }

  __device__ void load_work(const PrefillWork& work) {
    const RowBlock& block = work.block;
    KeyRange range = block.keys(p_);
    if (p_.block_table != nullptr) range.begin = round_down_to_box(range.begin);
    const auto [begin, end] = range.part<kKeys>(work.split, work.splits);
    // Rows that see no key still take one step, which writes their zeros.
    const int steps = max(ceil_div(end - begin, kKeys), 1);
    for (; skip_ < steps; skip_ += kStages) {
      const int key = begin + skip_ * kKeys;
      const uint32_t flags = buffer_ | (skip_ == 0 ? Step::kFirst : 0) |
                             (skip_ == steps - 1 ? Step::kLast : 0) |
                             (block.needs_mask(p_, key, kKeys) ? Step::kMasked : 0);
      load_step(work, key, end, {flags, block.position(p_, 0) - key});
    }
    skip_ -= steps;
    if (++buffer_ == Shape::kRowBuffers) {
      buffer_ = 0;
      stored_parity_ ^= 1;
    }
  }

  __device__ void load_step(const PrefillWork& work, int key, int end, Step step) {
    const RowBlock& block = work.block;
    auto& tiles = shared_.stages[stage_];
    const int row = lane_index() % kFirstValueLane * plan_.box_keys.value;
    const bool wanted = row < kKeys && key + row < end;
    const int entry = wanted ? load_page(p_, block.sequence.index, key + row) : 0;
    // Slots past the sequence's end may hold NaN, which a weight of zero would not hide.
    const int real_rows = max(block.sequence.keys - key, 0);
    const int copied_rows = min(round_down_to_box(end - key + plan_.box_keys.value - 1), kKeys);
    const bool cleans = copied_rows > real_rows;
    Mbarrier& barrier = cleans ? shared_.landed[stage_] : shared_.filled[stage_];

    shared_.drained[stage_].wait(drained_parity_);
    drained_parity_ ^= 1;
    if (step.is(Step::kFirst)) shared_.stored[buffer_].wait(stored_parity_);
    __syncwarp();
    if (lane_index() == 0) announce(work, step, barrier);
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

  __device__ void announce(const PrefillWork& work, Step step, Mbarrier& barrier) {
    const bool first = step.is(Step::kFirst);
    const int query_bytes = plan_.grid.places.block_rows.value * Shape::D * sizeof(uint16_t);
    shared_.steps[stage_] = step;
    if (first) shared_.work[buffer_] = work;
    barrier.arrive_expecting(sizeof(shared_.stages[0]) + (first ? query_bytes : 0));
    if (!first) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_box(shared_address(shared_.rows[buffer_].panels[panel]), plan_.q,
               {panel * kPanelColumns, work.block.head(p_, 0), work.block.token(p_, 0)}, barrier);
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
