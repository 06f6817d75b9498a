// Decode in one launch, or in two where a sequence may be long enough to split (split_plan.cuh):
// the second then merges the pieces.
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

template <int D, bool Float8, int Crew>
struct SplitDecodeShared {
  DecodeShared<D, Float8, Crew> decode;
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
         (slot * grid.width.value + column) * grid.block_rows.value;
}

template <class T, int D, bool Float8, int Crew>
__global__ void __launch_bounds__(DecodeShape<D>::kThreads, 2)
    decode_kernel(const __grid_constant__ Params p, const DecodeGrid grid, const Teams teams,
                  const SplitPlan plan) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<SplitDecodeShared<D, Float8, Crew>*>(memory);
  const int index = teams.blocks.divide(blockIdx.x);
  const int first_column = (blockIdx.x - index * teams.blocks.value) * teams.per_block;
  const int team_index = teams.warps.divide(warp_index());
  const Team team = {team_index * teams.warps.value, teams.warps.value};
  const int column = first_column + team_index;
  if (first_column == 0 && threadIdx.x < kWarpSize) Sequence::prefetch(p, index);
  grid.wait_for_inputs();
  allow_next_kernel();
  const Padding padding(p);
  const Piece piece = plan.slots == 0
                          ? Piece{index, 0, 1}
                          : find_piece(p, grid, plan, index, first_column == 0, shared.plan);
  const RowBlock block =
      piece.sequence < 0 ? RowBlock{} : grid.rows_of(p, Sequence::load(p, piece.sequence), column);
  if (block.rows > 0) decode_keys<T>(p, team, block, piece.split, piece.splits, shared.decode);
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
  grid.outlast_prefill(blockIdx.x == gridDim.x - 1);
}

// The grid is (blocks for the rows of one sequence, some of the split sequences). Each row gets
// 2^`sharing` groups of threads, which share out its pieces.
template <class T, int D>
__global__ __launch_bounds__(kMergeThreads) void merge_kernel(const __grid_constant__ Params p,
                                                              const DecodeGrid grid,
                                                              const SplitPlan plan,
                                                              const int sharing) {
  constexpr int kGroups = MergeShared<D>::kGroups;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<MergeShared<D>*>(memory);
  const int group = threadIdx.x / PartialRow<D>::kQuads;
  const int quad = threadIdx.x % PartialRow<D>::kQuads;
  const int sharers = 1 << sharing;
  const int member = group & (sharers - 1);
  const int row_and_head = (blockIdx.x * kGroups + group) >> sharing;
  const int row = grid.kv_heads.divide(row_and_head);
  const int kv_head = row_and_head - row * p.kv_heads;
  const int row_block = grid.block_rows.divide(row);
  const int column = row_block * p.kv_heads + kv_head;
  const int row_in_block = row - row_block * grid.block_rows.value;
  // No allow_next_kernel(): blocks that start beside these get piled unevenly on the SMs.
  wait_for_previous_kernel();
  const float sink_log2 = load_sink_log2(p, RowBlock{.kv_head = kv_head}.head(p, row));
#pragma unroll 1
  for (int i = blockIdx.y; i < plan.max_split_sequences; i += gridDim.y) {
    const SplitSequence split = plan.sequences[i];
    if (split.tokens == 0) return;
    const RowBlock block = RowBlock::of(
        p, {.first_token = split.first_token, .tokens = split.tokens}, kv_head, row, 1);
    Partial partial =
        Partial::merge_range(member, block.rows > 0 ? split.splits : 0, sharers, [&](int piece) {
          const auto* rows = slot_rows<D>(grid, plan, split.first_slot + piece, column);
          return Partial::load(rows[row_in_block], quad);
        });
    if (sharers > 1) {
      partial.store(shared.groups[group], quad);
      __syncthreads();
      partial = Partial::merge<kGroups>([&](int other) {
        return member == 0 && other < sharers ? Partial::load(shared.groups[group + other], quad)
                                              : Partial{};
      });
      __syncthreads();
    }
    if (member == 0 && block.rows > 0) {
      partial.finish(sink_log2, block.address<T>(p, p.out, 0), quad);
    }
  }
}

// In few blocks, since often nothing was split and the launch only has to end soon.
template <class T, int D>
void merge(const Params& p, const DecodeGrid& grid, const SplitPlan& plan, Context& context) {
  constexpr int kGroups = MergeShared<D>::kGroups;
  constexpr int kMergeBlocksPerSm = 4;
  const int rows = grid.decode_tokens * p.group.value * p.kv_heads;
  const int most_blocks = kMergeBlocksPerSm * context.device().multiprocessors;
  const unsigned groups_per_row = most_blocks * kGroups / rows / plan.max_split_sequences;
  const int sharing = std::bit_width(std::clamp<unsigned>(groups_per_row, 1, kGroups)) - 1;
  const int row_blocks = ceil_div(rows << sharing, kGroups);
  const int sequences = std::clamp(most_blocks / row_blocks, 1, plan.max_split_sequences);
  launch<merge_kernel<T, D>, sizeof(MergeShared<D>)>(
      context, {.grid = dim3(row_blocks, sequences), .block = kMergeThreads}, p, grid, plan,
      sharing);
}

// As many as leave about two waves of blocks, so that faster SMs can still take more of them. Keys
// so few that a team has them all in flight at once are better served by a single wave.
template <int D>
Teams form_teams(const Params& p, const DecodeGrid& grid, int crews, int wave) {
  constexpr int kMinWavePercent = 180;
  constexpr int kFewKeys = 2 * kDecodeKeys * DecodeShape<D>::kWarps;
  const int64_t teams = int64_t{p.batch} * grid.width.value;
  const auto suits = [&](int count) {
    const bool saves_a_wave = p.max_visible_keys() <= kFewKeys / count && 2 * teams / count > wave;
    return grid.width.value % count == 0 &&
           (saves_a_wave || teams / count * 100 >= wave * kMinWavePercent);
  };
  int count = crews;
  while (count > 1 && !suits(count)) count /= 2;
  return {Divisor(DecodeShape<D>::kWarps / count), Divisor(grid.width.value / count), count};
}

template <int D>
SplitPlan plan_splits(const Params& p, const DecodeGrid& grid, const Teams& teams, int wave,
                      Context& context) {
  // Below this a piece costs more to start and to merge than it saves.
  constexpr int kMinShare = 256;
  // Blocks that come in several waves can be longer, but must end their last wave evenly.
  constexpr int kMinShareOfWaves = 1024;
  // Up to here, one block for each SM ends sooner than twice as many smaller ones.
  constexpr int kFewKeysPerSm = 3072;
  const int multiprocessors = context.device().multiprocessors;
  const int64_t unsplit_blocks = int64_t{p.batch} * teams.blocks.value;
  const int min_share = unsplit_blocks > wave ? kMinShareOfWaves : kMinShare;
  if (p.max_visible_keys() < std::max(2 * min_share, most_unsplit_keys(p))) return {};
  // The more rows a block has, the less it can make up for an uneven cut.
  const bool one_each = unsplit_blocks * grid.block_rows.value <= multiprocessors * kWarpRows &&
                        unsplit_blocks * p.max_visible_keys() <= multiprocessors * kFewKeysPerSm;
  const int resident = one_each ? multiprocessors : wave;
  // Unused slots are blocks too, so a second wave is only for a batch that one cannot cut evenly.
  const int blocks = !one_each && 5 * unsplit_blocks > 2 * wave ? 2 * wave : resident;
  const int64_t most_pieces = int64_t{p.batch} * ceil_div(p.max_visible_keys(), min_share);
  const int slots = std::min<int64_t>(blocks / teams.blocks.value, most_pieces);
  if (slots < 2) return {};

  const int max_split_sequences = std::min(p.batch, slots / 2);
  const size_t partial_bytes =
      sizeof(PartialRow<D>) * grid.block_rows.value * grid.width.value * slots;
  auto* scratch = static_cast<char*>(
      context.scratch(partial_bytes + max_split_sequences * sizeof(SplitSequence)));
  return {.slots = slots,
          .resident = std::max(resident / teams.blocks.value, 1),
          .min_share = min_share,
          .max_split_sequences = max_split_sequences,
          .sequences = reinterpret_cast<SplitSequence*>(scratch + partial_bytes),
          .partials = scratch};
}

template <int Crew>
void decode_in_crews(const Params& p, DecodeShare share, Context& context) {
  const DecodeGrid grid(p, share, Crew);
  with_cache_type(p, [&]<class T, int D, bool Float8>() {
    constexpr int kSharedBytes = sizeof(SplitDecodeShared<D, Float8, Crew>);
    const Device& device = context.device();
    const int wave = device.multiprocessors * device.blocks_per_sm(kSharedBytes);
    const Teams teams = form_teams<D>(p, grid, DecodeShape<D>::kWarps / Crew, wave);
    const SplitPlan plan = plan_splits<D>(p, grid, teams, wave, context);
    const unsigned blocks = static_cast<unsigned>(plan.slots + p.batch) * teams.blocks.value;
    launch<decode_kernel<T, D, Float8, Crew>, kSharedBytes>(
        context, {.grid = blocks, .block = DecodeShape<D>::kThreads}, p, grid, teams, plan);
    if (plan.slots > 0) merge<T, D>(p, grid, plan, context);
  });
}

void decode(const Params& p, DecodeShare share, Context& context) {
  // So few keys are better read again for each 16 rows, by blocks that spread over more SMs.
  constexpr int kFewKeysPerSm = 512;
  // The same holds for keys that are too few to split, where crews would leave SMs idle.
  constexpr int kFewCrewsPercent = 75;
  const int multiprocessors = context.device().multiprocessors;
  const int warps = ceil_div(share.tokens * p.group.value, kWarpRows);
  const int64_t row_blocks = int64_t{p.batch} * p.kv_heads * warps;
  const int64_t crews = row_blocks / std::min(warps, kDecodeRows / kWarpRows);
  const bool leaves_sms_idle = p.max_visible_keys() < most_unsplit_keys(p) &&
                               100 * crews <= kFewCrewsPercent * multiprocessors;
  if (warps == 1 || leaves_sms_idle ||
      row_blocks * p.max_visible_keys() / multiprocessors <= kFewKeysPerSm) {
    return decode_in_crews<1>(p, share, context);
  }
  warps == 2 ? decode_in_crews<2>(p, share, context) : decode_in_crews<4>(p, share, context);
}

}  // namespace archwheel::sink_attention::sm80
