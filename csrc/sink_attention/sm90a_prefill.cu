// One persistent block per SM. Its last warpgroup loads (prefill_pipeline.cuh); each of the others
// owns 64 rows. They take turns at the tensor cores: in its turn a warpgroup starts weights @ V for
// one step and Q @ K.T for the next, even if that belongs to the next block of rows, and it does
// its softmax during the others' turns.
#include <numeric>

#include "common/launch.cuh"
#include "sink_attention/prefill_pipeline.cuh"
#include "sink_attention/routing.cuh"

namespace archwheel::sink_attention::sm90a {

template <class T, class Shape>
class Multiplier {
 public:
  __device__ Multiplier(const Params& p, const PrefillGrid& grid, PrefillShared<Shape>& shared,
                        int warp)
      : p_(p),
        grid_(grid),
        shared_(shared),
        warp_(warp),
        warpgroup_(warp * kWarpSize / kWarpgroupSize) {}

  __device__ void run() {
    Step step = wait_for_step(0);
    if (step.is(Step::kStop)) return;
    if (warpgroup_ == Shape::kWarpgroups - 1) pass_turn();
    softmax_.reset();
    take_turn();
    start_scores(step, 0);
    pass_turn();
    finish_multiplying();
#pragma unroll 1
    for (uint32_t count = 0; !step.is(Step::kStop); ++count) {
      const int stage = count % kStages;
      if (warp_ * kWarpRows < step.rows()) weigh(step);
      const Step next = wait_for_step(count + 1);
      take_turn();
      if (next.is(Step::kStop)) [[unlikely]] {
        start_sums(stage);
        if (warpgroup_ != Shape::kWarpgroups - 1) pass_turn();
        finish_multiplying();
      } else {
        start_sums(stage);
        start_scores(next, (count + 1) % kStages);
        pass_turn();
        finish_multiplying();
      }
      if (step.is(Step::kLast)) store(step.buffer());
      // After the store: a loader that sees this stage drained relies on that block being done.
      __syncwarp();
      if (lane_index() == 0) shared_.drained[stage].arrive();
      step = next;
    }
  }

 private:
  static constexpr int D = Shape::D;
  static constexpr int kKeys = Shape::kKeys;
  static constexpr int kRowBytes = kPanelColumns * sizeof(T);
  static constexpr int kDepth = 16;

  __device__ int first_row() const { return threadIdx.x / kWarpSize * kWarpRows; }

  __device__ Step wait_for_step(uint32_t count) {
    shared_.filled[count % kStages].wait(count / kStages % 2);
    // Only the lane that later hands the stage back reads it.
    Step step = {};
    if (lane_index() == 0) step = shared_.steps[count % kStages];
    return {static_cast<uint32_t>(warp_uniform(step.flags)), warp_uniform(step.position)};
  }

  __device__ void take_turn() {
    sync_named_barrier(kFirstTurnBarrier + warpgroup_, 2 * kWarpgroupSize);
  }

  __device__ void pass_turn() {
    const int next = warpgroup_ == Shape::kWarpgroups - 1 ? 0 : warpgroup_ + 1;
    arrive_named_barrier(kFirstTurnBarrier + next, 2 * kWarpgroupSize);
  }

  __device__ void start_scores(Step step, int stage) {
    const MatrixDescriptor queries(
        shared_address(shared_.rows[step.buffer()].panels[0][warpgroup_ * kWarpgroupRows]));
    const MatrixDescriptor keys(shared_address(&shared_.stages[stage].k));
    fence_wgmma();
#pragma unroll
    for (int column = 0; column < D; column += kDepth) {
      const auto offset = [&](int rows) {
        return column / kPanelColumns * rows * kRowBytes + column % kPanelColumns * sizeof(T);
      };
      wgmma<T>(scores_, queries.advanced(offset(Shape::kRows)), keys.advanced(offset(kKeys)),
               column > 0);
    }
  }

  __device__ void start_sums(int stage) {
    const MatrixDescriptor values(shared_address(&shared_.stages[stage].v), kKeys * kRowBytes);
    pin_registers(softmax_.sums);
    pin_registers(weights_);
    fence_wgmma();
#pragma unroll
    for (int i = 0; i < kKeys / kDepth; ++i) {
      wgmma<T, true>(softmax_.sums, weights_[i], values.advanced(i * kDepth * kRowBytes));
    }
  }

  __device__ void finish_multiplying() {
    commit_wgmma();
    wait_for_wgmma<0>();
    pin_registers(scores_);
    pin_registers(softmax_.sums);
  }

  __device__ void weigh(Step step) {
    if (step.is(Step::kMasked)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int token = p_.group.divide(first_row() + fragment_row(half));
        mask_row(scores_, half, step.position + token, p_.window);
      }
    }
    if (step.is(Step::kFirst)) {
      softmax_.weigh_first(scores_, p_.scale_log2, weights_);
    } else {
      softmax_.weigh(scores_, p_.scale_log2, weights_);
    }
  }

  __device__ void store(int buffer) {
    const PrefillWork work = shared_.work[buffer];
    const RowBlock& block = work.block;
    if (work.splits > 1) [[unlikely]] {
      store_partial_rows(softmax_, block.rows - first_row(), [&](int row) -> auto& {
        return grid_.partial<D>(p_, block, work.split, first_row() + row);
      });
    } else {
      const auto sink = [&](int half) {
        return shared_.sinks_log2[block.head(p_, first_row() + fragment_row(half))];
      };
      store_rows<T>(p_, block, first_row(), softmax_, {sink(0), sink(1)}, shared_.rows[buffer]);
    }
    fence_async_proxy();
    shared_.stored[buffer].arrive();
    softmax_.reset();
  }

  const Params& p_;
  const PrefillGrid& grid_;
  PrefillShared<Shape>& shared_;
  const int warp_;
  const int warpgroup_;
  Softmax<T, D, kKeys> softmax_;
  typename Softmax<T, D, kKeys>::Scores scores_;
  typename Softmax<T, D, kKeys>::Weights weights_ = {};
};

template <class T, class Shape>
__global__ __launch_bounds__(Shape::kThreads,
                             1) void prefill_kernel(const __grid_constant__ Params p,
                                                    const __grid_constant__ PrefillPlan plan) {
  constexpr int kMultiplyingThreads = Shape::kWarpgroups * kWarpgroupSize;
  constexpr int kLaunchRegisters = 65536 / Shape::kThreads / 8 * 8;
  constexpr int kLoaderRegisters = Shape::kWarpgroups == 4 ? 32 : 56;
  constexpr int kMultiplierRegisters =
      kLaunchRegisters + (kLaunchRegisters - kLoaderRegisters) / Shape::kWarpgroups / 8 * 8;
  extern __shared__ __align__(1024) uint4 swizzled_memory[];
  auto& shared = *reinterpret_cast<PrefillShared<Shape>*>(swizzled_memory);
  const int warp = warp_index();
  if (warp == 1) Sequence::prefetch(p, blockIdx.x);
  if (threadIdx.x == kMultiplyingThreads) {
    prefetch_tensor_map(plan.q);
    prefetch_tensor_map(plan.k);
    prefetch_tensor_map(plan.v);
  }
  shared.init_barriers();
  wait_for_previous_kernel();
  allow_next_kernel();  // only now: see DecodeGrid::wait_for_inputs()
  shared.schedule.sort(p, plan.grid, shared.stages[0].k.panels[0][0]);
  fence_async_proxy();
  __syncthreads();

  if (warp >= kMultiplyingThreads / kWarpSize) {
    release_registers<kLoaderRegisters>();
    StageLoader<Shape>(p, plan, shared, warp % kStages).run();
  } else {
    claim_registers<kMultiplierRegisters>();
    const Padding padding(p);
#pragma unroll 1
    for (int head = threadIdx.x; head < p.kv_heads * p.group.value; head += kMultiplyingThreads) {
      shared.sinks_log2[head] = load_sink_log2(p, head);
    }
    padding.clear<Shape::D>(p, warp * gridDim.x + blockIdx.x,
                            kMultiplyingThreads / kWarpSize * gridDim.x);
    sync_named_barrier(kSinksBarrier, kMultiplyingThreads);
    Multiplier<T, Shape>(p, plan.grid, shared, warp).run();
  }
}

// A copy lands on whole swizzle patterns, which are 8 rows long.
constexpr int kMinBoxKeys = 8;
// A window's first tile starts on a box boundary, so smaller boxes waste less of it.
constexpr int kWindowBoxKeys = 16;

template <class Shape>
bool suits_tensor_copies(const Params& p) {
  const int heads = p.kv_heads * p.group.value;
  const auto fits = [&](const Cache& cache) {
    return fits_tensor_map(p.pages, cache.page_stride) &&
           fits_tensor_map(p.page_size.value, cache.token_stride) &&
           fits_tensor_map(p.kv_heads, cache.head_stride);
  };
  return !p.float8 && p.capacity > 0 &&
         (p.block_table == nullptr || p.page_size.value % kMinBoxKeys == 0) && heads <= kMaxHeads &&
         p.group.value <= Shape::kRows && fits(p.k) && fits(p.v) &&
         fits_tensor_map(p.tokens, p.q.token_stride) && fits_tensor_map(heads, p.q.head_stride);
}

template <class T, class Shape>
PrefillGrid prefill_with(const Params& p, int decode_tokens, Context& context) {
  if (!suits_tensor_copies<Shape>(p)) return sm80::prefill(p, decode_tokens, context);
  const int block_tokens = Shape::kRows / p.group.value;
  const int block_rows = block_tokens * p.group.value;
  const int slots = context.device().multiprocessors;
  const int largest_box = std::gcd(Shape::kKeys, p.window < p.max_seqlen_k ? kWindowBoxKeys : 0);
  const int box_keys =
      p.block_table == nullptr ? Shape::kKeys : std::gcd(p.page_size.value, largest_box);
  const TensorAxis columns = {Shape::D, 1, kPanelColumns};
  const auto map_of = [&](const Cache& cache) {
    return make_tensor_map(cache.data, {columns,
                                        {p.page_size.value, cache.token_stride, box_keys},
                                        {p.kv_heads, cache.head_stride, 1},
                                        {p.pages, cache.page_stride, 1}});
  };
  const PrefillPlan plan = {
      .q = make_tensor_map(p.q.data, {columns,
                                      {p.kv_heads * p.group.value, p.q.head_stride, p.group.value},
                                      {p.tokens, p.q.token_stride, block_tokens}}),
      .k = map_of(p.k),
      .v = map_of(p.v),
      .box_keys = Divisor(box_keys),
      .grid = PrefillGrid(p, {decode_tokens, Divisor(block_rows)}, slots, context)};
  const unsigned blocks = std::min(plan.grid.pieces * p.kv_heads, slots);
  launch<prefill_kernel<T, Shape>, sizeof(PrefillShared<Shape>)>(
      context, {.grid = blocks, .block = Shape::kThreads}, p, plan);
  return plan.grid;
}

// The busiest SM's work, counted in keys, with blocks of this shape.
template <class Shape>
float longest_work(const Params& p, int decode_tokens, int slots) {
  const int block_tokens = std::max(Shape::kRows / p.group.value, 1);
  const RowPlaces places = {decode_tokens, Divisor(block_tokens * p.group.value)};
  const int splits = PrefillGrid::choose_splits(p, places, slots);
  const int64_t blocks = p.kv_heads * places.busy(p) * splits;
  const float rounds = ceil_div<int64_t>(blocks, slots);
  // A block of rows sees a little more than the window, and pays for whole steps.
  const bool windowed = p.window < p.max_seqlen_k;
  // In a mixed batch, the longest context may as well be a decoded sequence's.
  const int keys = decode_tokens > 0 ? (p.max_seqlen_k + p.max_seqlen_q) / 2 : p.max_seqlen_k;
  const int seen = windowed ? p.window + block_tokens + kWindowBoxKeys / 2 - 1 : keys;
  const float longest = ceil_div(seen, splits * Shape::kKeys) * Shape::kKeys;
  // Causal blocks grow steadily, and the schedule pairs long ones with short ones.
  const float spread = windowed ? 0 : std::min(p.max_seqlen_q, p.max_seqlen_k) / splits;
  const float mean = longest - spread * std::min(rounds * slots / (2 * blocks), 1.0f);
  const float merge = splits == 1 ? 0 : PrefillGrid::kMergeCostPerWave * blocks / slots;
  return std::max(longest, rounds * mean) + rounds * PrefillGrid::kStartCost + merge;
}

PrefillGrid prefill(const Params& p, int decode_tokens, Context& context) {
  // A few short blocks end sooner than tensor copies take to get under way.
  constexpr int kShortWindow = 128, kFewRowsPerSm = 32;
  const int64_t rows = int64_t{p.tokens} * p.kv_heads * p.group.value;
  if (p.window <= kShortWindow && rows <= kFewRowsPerSm * context.device().multiprocessors) {
    return sm80::prefill(p, decode_tokens, context);
  }
  return with_head_type(p, [&]<class T, int D>() {
    if constexpr (D == 64) {
      // More warpgroups take less time for each row and key. Fewer waste less on short sequences
      // and windows, and spread a small batch over more SMs.
      using Tall = PrefillShape<D, 64, 4>;
      using Medium = PrefillShape<D, 80, 3>;
      using Short = PrefillShape<D, 128, 2>;
      constexpr float kMediumTimePerKey = 0.8f, kShortTimePerKey = 0.66f;  // where Tall's is 1
      const int slots = context.device().multiprocessors;
      const float tall = longest_work<Tall>(p, decode_tokens, slots);
      const float medium = kMediumTimePerKey * longest_work<Medium>(p, decode_tokens, slots);
      const float shortest = kShortTimePerKey * longest_work<Short>(p, decode_tokens, slots);
      if (shortest < std::min(medium, tall))
        return prefill_with<T, Short>(p, decode_tokens, context);
      return medium < tall ? prefill_with<T, Medium>(p, decode_tokens, context)
                           : prefill_with<T, Tall>(p, decode_tokens, context);
    } else {
      return prefill_with<T, PrefillShape<D, 64, 3>>(p, decode_tokens, context);
    }
  });
}

}  // namespace archwheel::sink_attention::sm90a
