// The ring through which the sm90a prefill's loading warps feed its multiplying warpgroups, and the
// loading side of it.
//
// A step is one tile of keys and values for one block of rows. Each of four warps walks the whole
// schedule and fills one stage, so that their page look-ups overlap. A block's queries arrive with
// its first step.
//
// Order: `filled` puts a step's copies and its description before their reads. Keys and values are
// read only by wgmma, in the copies' own proxy, and `drained` follows the end of that wgmma. A
// proxy fence follows each ordinary access to what a copy or wgmma touches next: the sort's
// scratch, values that are cleared, and the output staged in a row buffer, which `stored` then
// hands back.
#pragma once

#include "common/ptx_sm90a.cuh"
#include "sink_attention/prefill_schedule.cuh"
#include "sink_attention/tile.cuh"

namespace archwheel::sink_attention::sm90a {

inline constexpr int kStages = kWarpgroupSize / kWarpSize;
inline constexpr int kWarpgroupRows = 64;
inline constexpr int kMaxHeads = 128;
inline constexpr int kQueuedRounds = 16;

enum NamedBarrier { kLoadersBarrier = 1, kSinksBarrier, kFirstTurnBarrier };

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
  static constexpr uint32_t kOneRow = 1 << 6;

  uint32_t flags;  // the low two bits name the row buffer, and the high ones count its rows
  int position;    // of the block's first row, counted from the tile's first key

  __device__ int buffer() const { return flags % kFirst; }
  __device__ int rows() const { return flags / kOneRow; }
  __device__ bool is(uint32_t flag) const { return flags & flag; }
};

// A round of the schedule, worked out ahead. It stays in shared memory because the multiplying
// warps leave a loader only 32 registers.
struct Round {
  PrefillWork work;
  KeyRange keys;
  int steps;
};

template <class Shape>
struct PrefillShared {
  Tile<Shape::kRows, Shape::D> rows[Shape::kRowBuffers];  // the queries, then the output
  KeyValueTile<Shape::kKeys, Shape::D> stages[kStages];
  float sinks_log2[kMaxHeads];
  Schedule schedule;
  Round queue[kQueuedRounds];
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
      if (threadIdx.x < Shape::kRowBuffers) stored[threadIdx.x].init(kWarps * kWarpSize);
      fence_barrier_init();
    }
  }
};

template <class Shape>
class StageLoader {
 public:
  __device__ StageLoader(const Params& p, const PrefillPlan& plan, PrefillShared<Shape>& shared,
                         int stage)
      : p_(p), plan_(plan), shared_(shared), stage_(stage), step_(stage) {}

  __device__ void run() {
#pragma unroll 1
    for (int index = 0; Schedule::has_round(p_, plan_.grid, index); ++index) {
      if (index % kQueuedRounds == 0) refill_queue(index);
      const Round& round = shared_.queue[index % kQueuedRounds];
      if (round.steps == 0) continue;
#pragma unroll 1
      for (; step_ < round.steps; step_ += kStages) load_step(round);
      step_ -= round.steps;
      state_ = buffer() + 1 == Shape::kRowBuffers ? (state_ - buffer()) ^ kStored : state_ + 1;
    }
    if (step_ == 0 && lane_index() == 0) {
      shared_.drained[stage_].wait(parity(kDrained));
      shared_.steps[stage_] = {Step::kStop};
      shared_.filled[stage_].arrive();
    }
  }

 private:
  static constexpr int kKeys = Shape::kKeys;
  static constexpr int kPanels = Shape::D / kPanelColumns;
  static constexpr int kFirstValueLane = kWarpSize / 2;

  enum Parity : uint32_t { kDrained = Step::kFirst, kStored = 2 * kDrained, kLanded = 2 * kStored };

  __device__ int buffer() const { return state_ % kDrained; }
  __device__ bool parity(Parity which) const { return state_ & which; }

  __device__ int round_down_to_box(int keys) const {
    return plan_.box_keys.divide(keys) * plan_.box_keys.value;
  }

  __device__ void refill_queue(int first) {
    sync_named_barrier(kLoadersBarrier, kWarpgroupSize);
    if (stage_ == 0 && lane_index() < kQueuedRounds) {
      Round round = {shared_.schedule.work(p_, plan_.grid, first + lane_index())};
      if (round.work.block.rows > 0) {
        KeyRange keys = round.work.block.keys(p_);
        if (p_.block_table != nullptr) keys.begin = round_down_to_box(keys.begin);
        round.keys = keys.part<kKeys>(round.work.split, round.work.splits);
        // Rows that see no key still take one step, which writes their zeros.
        round.steps = max(ceil_div(round.keys.end - round.keys.begin, kKeys), 1);
      }
      shared_.queue[lane_index()] = round;
    }
    sync_named_barrier(kLoadersBarrier, kWarpgroupSize);
  }

  // Each lane copies one box: the first half of the warp K, the second half V.
  __device__ void load_step(const Round& round) {
    const RowBlock& block = round.work.block;
    const int key = round.keys.begin + step_ * kKeys;
    const int row = lane_index() % kFirstValueLane * plan_.box_keys.value;
    const bool wanted = row < kKeys && key + row < round.keys.end;
    const int entry = wanted ? load_page(p_, block.sequence.index, key + row) : 0;
    shared_.drained[stage_].wait(parity(kDrained));
    state_ ^= kDrained;
    if (step_ == 0) shared_.stored[buffer()].wait(parity(kStored));
    __syncwarp();

    // Slots past the sequence's end may hold NaN, which a weight of zero would not hide.
    const int real_rows = max(block.sequence.keys - key, 0);
    const int copied_rows =
        min(round_down_to_box(round.keys.end - key + plan_.box_keys.value - 1), kKeys);
    Mbarrier& barrier = copied_rows > real_rows ? shared_.landed[stage_] : shared_.filled[stage_];
    if (lane_index() == 0) announce(round, key, barrier);
    __syncwarp();
    if (row < kKeys) {
      const bool values = lane_index() >= kFirstValueLane;
      auto& tile = values ? shared_.stages[stage_].v : shared_.stages[stage_].k;
      // The page after the last is outside the tensor, and arrives as zeros.
      const int page = wanted ? checked_page(p_, entry) : p_.pages;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        copy_box(shared_address(tile.panels[panel][row]), values ? plan_.v : plan_.k,
                 {panel * kPanelColumns, slot_in_page(p_, key + row), block.kv_head, page},
                 barrier);
      }
    }
    if (copied_rows > real_rows) clear_values(real_rows, copied_rows);
  }

  __device__ void announce(const Round& round, int key, Mbarrier& barrier) {
    const RowBlock& block = round.work.block;
    const bool first = step_ == 0;
    const uint32_t flags = buffer() | block.rows * Step::kOneRow | (first ? Step::kFirst : 0) |
                           (step_ == round.steps - 1 ? Step::kLast : 0) |
                           (block.needs_mask(p_, key, kKeys) ? Step::kMasked : 0);
    shared_.steps[stage_] = {flags, block.position(p_, 0) - key};
    if (first) shared_.work[buffer()] = round.work;
    const int query_bytes = plan_.grid.places.block_rows.value * Shape::D * sizeof(uint16_t);
    barrier.arrive_expecting(sizeof(shared_.stages[0]) + (first ? query_bytes : 0));
    if (!first) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_box(shared_address(shared_.rows[buffer()].panels[panel]), plan_.q,
               {panel * kPanelColumns, block.head(p_, 0), block.token(p_, 0)}, barrier);
    }
  }

  __device__ void clear_values(int begin_row, int end_row) {
    constexpr int kChunks = kPanels * kPanelChunks;
    shared_.landed[stage_].wait(parity(kLanded));
    state_ ^= kLanded;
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
  int step_;  // this warp's next, counted from the current round's first
  // The current round's row buffer, and above it the parity of each barrier's next wait.
  uint32_t state_ = kDrained | kStored;
};

}  // namespace archwheel::sink_attention::sm90a
