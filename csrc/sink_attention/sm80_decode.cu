// Decode in one launch, or in two where a sequence may be long enough to split (split_plan.cuh):
// the second then merges the pieces, a block per row.
#include "common/launch.cuh"
#include "sink_attention/split_plan.cuh"

namespace archwheel::sink_attention::sm80 {

constexpr int kMergeThreads = 128;

// A large batch gives each block several KV heads, a team of warps for each: its blocks then start
// less often, and read neighbouring memory together.
struct Teams {
  Divisor warps;   // of each
  Divisor blocks;  // that cover the grid's width
  int per_block;
};

template <int D>
struct SplitDecodeShared {
  DecodeShared<D> decode;
  PlanShared<DecodeShape<D>::kWarps> plan;
};

template <int D>
struct MergeShared {
  static constexpr int kGroups = kMergeThreads / PartialRow<D>::kQuads;
  PartialRow<D> groups[kGroups];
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
                                                   const DecodeGrid grid, const Teams teams,
                                                   const SplitPlan plan) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<SplitDecodeShared<D>*>(memory);
  const int index = teams.blocks.divide(blockIdx.x);
  const int first_column = (blockIdx.x - index * teams.blocks.value) * teams.per_block;
  const int team_index = teams.warps.divide(warp_index());
  const Team team = {team_index * teams.warps.value, teams.warps.value};
  const int column = first_column + team_index;
  if (first_column == 0 && threadIdx.x < kWarpSize) Sequence::prefetch(p, index);
  wait_for_previous_kernel();
  allow_next_kernel();
  const Padding padding(p);
  const Piece piece = plan.slots == 0
                          ? Piece{index, 0, 1}
                          : find_piece(p, grid, plan, index, first_column == 0, shared.plan);
  const RowBlock block =
      piece.sequence < 0 ? RowBlock{} : grid.rows_of(p, Sequence::load(p, piece.sequence), column);
  if (block.rows > 0) {
    decode_keys<T>(p, team, block, block.keys(p).part<kDecodeKeys>(piece.split, piece.splits),
                   shared.decode);
  }
  __syncthreads();
  for_each_quad<D>(team, block.rows, [&](int row, int quad) {
    const Partial partial = shared.decode.merged(team, row, quad);
    if (piece.splits == 1) {
      partial.finish(shared.decode.sink_log2(team, row), block.address<T>(p, p.out, row), quad);
    } else {
      partial.store(slot_rows<D>(grid, plan, index, column)[row], quad);
    }
  });
  padding.clear<D>(p);
}

// Row `row` of a split sequence. Each group of threads takes some of the pieces.
template <class T, int D>
__device__ void merge_row(const Params& p, const DecodeGrid& grid, const SplitPlan& plan,
                          const SplitSequence& split, int kv_head, int row,
                          MergeShared<D>& shared) {
  constexpr int kGroups = MergeShared<D>::kGroups;
  const int group = threadIdx.x / PartialRow<D>::kQuads;
  const int quad = threadIdx.x % PartialRow<D>::kQuads;
  const RowBlock block =
      RowBlock::of(p, {.first_token = split.first_token, .tokens = split.tokens}, kv_head, row, 1);
  const int column = row / kDecodeRows * p.kv_heads + kv_head;
  const float sink_log2 = load_sink_log2(p, block.head(p, 0));
  Partial::merge_range(group, split.splits, kGroups, [&](int piece) {
    const auto* rows = slot_rows<D>(grid, plan, split.first_slot + piece, column);
    return Partial::load(rows[row % kDecodeRows], quad);
  }).store(shared.groups[group], quad);
  __syncthreads();
  if (group == 0) {
    Partial::merge<kGroups>([&](int i) {
      return Partial::load(shared.groups[i], quad);
    }).finish(sink_log2, block.address<T>(p, p.out, 0), quad);
  }
  __syncthreads();
}

// The grid is (rows of a sequence times KV heads, some of the split sequences).
template <class T, int D>
__global__ __launch_bounds__(kMergeThreads) void merge_kernel(const __grid_constant__ Params p,
                                                              const DecodeGrid grid,
                                                              const SplitPlan plan) {
  extern __shared__ uint4 memory[];
  const int row = grid.kv_heads.divide(blockIdx.x);
  allow_next_kernel();
  wait_for_previous_kernel();
#pragma unroll 1
  for (int i = blockIdx.y; i < plan.max_split_sequences; i += gridDim.y) {
    const SplitSequence split = plan.sequences[i];
    if (split.tokens == 0) return;
    if (row >= split.tokens * p.group.value) continue;
    merge_row<T>(p, grid, plan, split, blockIdx.x - row * p.kv_heads, row,
                 *reinterpret_cast<MergeShared<D>*>(memory));
  }
}

template <int D>
Teams form_teams(const Params& p, const DecodeGrid& grid, const Device& device) {
  constexpr int kMinBlocksPercent = 180;
  constexpr int kMaxTeams = DecodeShape<D>::kWarps;
  int count = 1;
  while (count < kMaxTeams && grid.width.value % (2 * count) == 0 &&
         int64_t{p.batch} * grid.width.value / (2 * count) * 100 >=
             device.multiprocessors * kMinBlocksPercent) {
    count *= 2;
  }
  return {Divisor(DecodeShape<D>::kWarps / count), Divisor(grid.width.value / count), count};
}

template <int D>
SplitPlan plan_splits(const Params& p, const DecodeGrid& grid, const Teams& teams,
                      Context& context) {
  // Below this a piece costs more to start and to merge than it saves.
  constexpr int kMinShare = 256;
  // A grid of several waves needs pieces short enough that the last wave ends evenly.
  constexpr int kManyWaves = 4;
  const Device& device = context.device();

  const int resident_blocks =
      device.multiprocessors * (device.max_shared_bytes / sizeof(SplitDecodeShared<D>));
  const int slots_per_wave = resident_blocks / teams.blocks.value;
  const int waves = p.batch > slots_per_wave ? kManyWaves : 1;
  const int min_share = kMinShare * waves;
  const int max_splits = p.max_visible_keys() / min_share;
  const int slots = std::min<int64_t>(waves * resident_blocks / teams.blocks.value,
                                      int64_t{p.batch} * max_splits);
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
    const Teams teams = form_teams<D>(p, grid, context.device());
    const SplitPlan plan = plan_splits<D>(p, grid, teams, context);
    const unsigned blocks = static_cast<unsigned>(plan.slots + p.batch) * teams.blocks.value;
    launch<decode_kernel<T, D>, sizeof(SplitDecodeShared<D>)>(
        context, {.grid = blocks, .block = DecodeShape<D>::kThreads}, p, grid, teams, plan);
    if (plan.slots == 0) return;
    // One wave at most, since often nothing was split and the launch only has to end soon.
    constexpr int kMergeBlocksPerSm = 8;
    const int rows = decode_tokens * p.group.value * p.kv_heads;
    const int sequences = std::clamp(kMergeBlocksPerSm * context.device().multiprocessors / rows, 1,
                                     plan.max_split_sequences);
    launch<merge_kernel<T, D>, sizeof(MergeShared<D>)>(
        context, {.grid = dim3(rows, sequences), .block = kMergeThreads}, p, grid, plan);
  });
}

}  // namespace archwheel::sink_attention::sm80
