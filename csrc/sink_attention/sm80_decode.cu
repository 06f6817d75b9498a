// Decode in one launch, or in two where a sequence may be long enough to split (split_plan.cuh):
// the second then merges the pieces, a block per row.
#include "common/launch.cuh"
#include "sink_attention/split_plan.cuh"

namespace archwheel::sink_attention::sm80 {

constexpr int kMergeThreads = 128;

template <int D>
struct SplitDecodeShared {
  DecodeShared<D> decode;
  PlanShared<DecodeShape<D>::kWarps> plan;
};

template <int D>
struct MergeShared {
  static constexpr int kTeams = kMergeThreads / PartialRow<D>::kQuads;
  PartialRow<D> teams[kTeams];
};

template <int D>
__device__ PartialRow<D>* slot_rows(const DecodeGrid& grid, const SplitPlan& plan, int slot,
                                    int column) {
  return static_cast<PartialRow<D>*>(plan.partials) +
         (slot * grid.width.value + column) * kDecodeRows;
}

template <class T, int D>
__global__ __launch_bounds__(DecodeShape<D>::kThreads,
                             2) void decode_kernel(const __grid_constant__ Params p,
                                                   const DecodeGrid grid, const SplitPlan plan) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<SplitDecodeShared<D>*>(memory);
  const int index = grid.width.divide(blockIdx.x);
  const int column = blockIdx.x - index * grid.width.value;
  if (threadIdx.x == 0) Sequence::prefetch(p, min(index, p.batch - 1));
  wait_for_previous_kernel();
  allow_next_kernel();
  const Padding padding(p);
  const Piece piece = plan.slots == 0 ? Piece{index, 0, 1}
                                      : find_piece(p, grid, plan, index, column == 0, shared.plan);
  const RowBlock block =
      piece.sequence < 0 ? RowBlock{} : grid.rows_of(p, Sequence::load(p, piece.sequence), column);
  if (block.rows > 0) {
    decode_keys<T>(p, block, block.keys(p).part<kDecodeKeys>(piece.split, piece.splits),
                   shared.decode);
    for_each_quad<D>(block.rows, [&](int row, int quad) {
      const Partial partial = shared.decode.merged(row, quad);
      if (piece.splits == 1) {
        partial.finish(shared.decode.sink_log2(row), block.address<T>(p, p.out, row), quad);
      } else {
        partial.store(slot_rows<D>(grid, plan, index, column)[row], quad);
      }
    });
  }
  padding.clear<D>(p);
}

// The grid is (rows of a sequence times KV heads, split sequences).
template <class T, int D>
__global__ __launch_bounds__(kMergeThreads) void merge_kernel(const __grid_constant__ Params p,
                                                              const DecodeGrid grid,
                                                              const SplitPlan plan) {
  constexpr int kTeams = MergeShared<D>::kTeams;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<MergeShared<D>*>(memory);
  const int row = grid.kv_heads.divide(blockIdx.x);
  const int kv_head = blockIdx.x - row * p.kv_heads;
  const int team = threadIdx.x / PartialRow<D>::kQuads;
  const int quad = threadIdx.x % PartialRow<D>::kQuads;
  allow_next_kernel();
  wait_for_previous_kernel();
  const SplitSequence split = plan.sequences[blockIdx.y];
  const RowBlock block =
      RowBlock::of(p, {.first_token = split.first_token, .tokens = split.tokens}, kv_head, row, 1);
  if (block.rows <= 0) return;

  const int column = row / kDecodeRows * p.kv_heads + kv_head;
  const float sink_log2 = load_sink_log2(p, block.head(p, 0));
  Partial::merge_range(team, split.splits, kTeams, [&](int piece) {
    const auto* rows = slot_rows<D>(grid, plan, split.first_slot + piece, column);
    return Partial::load(rows[row % kDecodeRows], quad);
  }).store(shared.teams[team], quad);
  __syncthreads();
  if (team > 0) return;
  Partial::merge<kTeams>([&](int i) {
    return Partial::load(shared.teams[i], quad);
  }).finish(sink_log2, block.address<T>(p, p.out, 0), quad);
}

template <int D>
SplitPlan plan_splits(const Params& p, const DecodeGrid& grid, Context& context) {
  // Below this a piece costs more to start and to merge than it saves.
  constexpr int kMinShare = 256;
  // A grid of several waves needs pieces short enough that the last wave ends evenly.
  constexpr int kManyWaves = 4;
  const Device& device = context.device();
  const int resident_blocks =
      device.multiprocessors * (device.max_shared_bytes / sizeof(SplitDecodeShared<D>));
  const int slots_per_wave = resident_blocks / grid.width.value;
  const int waves = p.batch > slots_per_wave ? kManyWaves : 1;
  const int min_share = kMinShare * waves;
  const int max_splits = p.max_visible_keys() / min_share;
  const int slots =
      std::min<int64_t>(waves * resident_blocks / grid.width.value, int64_t{p.batch} * max_splits);
  if (max_splits < 2 || slots < 2) return {};

  const int max_split_sequences = std::min(p.batch, slots / 2);
  const size_t partial_bytes = sizeof(PartialRow<D>) * kDecodeRows * grid.width.value * slots;
  auto* scratch = static_cast<char*>(
      context.scratch(partial_bytes + max_split_sequences * sizeof(SplitSequence)));
  return {slots, min_share, max_split_sequences,
          reinterpret_cast<SplitSequence*>(scratch + partial_bytes), scratch};
}

void decode(const Params& p, int decode_tokens, Context& context) {
  const DecodeGrid grid(p, decode_tokens);
  with_head_type(p, [&]<class T, int D>() {
    const SplitPlan plan = plan_splits<D>(p, grid, context);
    const unsigned blocks = static_cast<unsigned>(plan.slots + p.batch) * grid.width.value;
    launch<decode_kernel<T, D>, sizeof(SplitDecodeShared<D>)>(
        context, {.grid = blocks, .block = DecodeShape<D>::kThreads}, p, grid, plan);
    if (plan.slots == 0) return;
    const dim3 rows(decode_tokens * p.group.value * p.kv_heads, plan.max_split_sequences);
    launch<merge_kernel<T, D>, sizeof(MergeShared<D>)>(
        context, {.grid = rows, .block = kMergeThreads}, p, grid, plan);
  });
}

}  // namespace archwheel::sink_attention::sm80
