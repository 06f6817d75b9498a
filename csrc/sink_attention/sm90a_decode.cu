// Decode of a small batch in one launch. The blocks of a cluster split a sequence's keys, then send
// each row's partial result into the shared memory of the block that finishes that row.
//
// Order: the init fence and the cluster barrier put each inbox's barrier before any send to it.
// `delivered` puts the sends before the reads, and keeps a block alive until its last one lands.
#include "common/launch.cuh"
#include "common/ptx_sm90a.cuh"
#include "sink_attention/decode.cuh"

namespace archwheel::sink_attention::sm90a {

constexpr int kMaxCluster = 8;

template <int D, bool Float8>
struct ClusterShared {
  DecodeShared<D, Float8, 1> decode;
  PartialRow<D> inbox[kWarpRows];  // [row / splits][sender]
  Mbarrier delivered;
};

// The grid is (splits, DecodeGrid::width, sequences). `splits` is a power of two.
template <class T, int D, bool Float8>
__global__ void __launch_bounds__(DecodeShape<D>::kThreads, 2)
    cluster_decode_kernel(const __grid_constant__ Params p, const DecodeGrid grid) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<ClusterShared<D, Float8>*>(memory);
  const int split = blockIdx.x;
  const int splits = gridDim.x;
  const Team team = {0, DecodeShape<D>::kWarps};
  if (threadIdx.x / kWarpSize == 1) Sequence::prefetch(p, blockIdx.z);
  if (threadIdx.x == 0) {
    shared.delivered.init(1);
    fence_barrier_init();
  }
  arrive_cluster_relaxed();
  grid.wait_for_inputs();
  allow_next_kernel();
  const Padding padding(p);
  const RowBlock block = grid.rows_of(p, Sequence::load(p, blockIdx.z), blockIdx.y);
  if (block.rows > 0) decode_keys<T>(p, team, block, split, splits, shared.decode);

  __syncthreads();
  wait_for_cluster();  // every inbox is open
  for_each_quad<D>(team, block.rows, [&](int row, int quad) {
    const int owner = row & (splits - 1);
    const Partial partial = shared.decode.merged(team, row, quad);
    PartialRow<D>& slot = shared.inbox[row - owner + split];
    send_to_block(owner, slot.sums[quad], partial.sums, shared.delivered);
    if (quad < 2) {
      send_to_block(owner, quad == 0 ? slot.peak : slot.weight,
                    quad == 0 ? partial.peak : partial.weight, shared.delivered);
    }
  });
  if (threadIdx.x == 0 && split < block.rows) {
    // Each of the rows that this block finishes comes from every block.
    const int partials = (block.rows - split + splits - 1) & -splits;
    shared.delivered.arrive_expecting(partials * (D + 2) * sizeof(float));
  }
  const int64_t index = (blockIdx.z * gridDim.y + blockIdx.y) * splits + split;
  padding.clear<D>(p, index * DecodeShape<D>::kWarps + threadIdx.x / kWarpSize,
                   gridDim.z * gridDim.y * splits * DecodeShape<D>::kWarps);
  for_each_quad<D>(team, block.rows, [&](int row, int quad) {
    if ((row & (splits - 1)) != split) return;
    shared.delivered.wait(0);
    Partial::merge<kMaxCluster>([&](int sender) {
      return sender < splits ? Partial::load(shared.inbox[row - split + sender], quad) : Partial{};
    }).finish(shared.decode.sink_log2(team, row), block.address<T>(p, p.out, row), quad);
  });
  grid.outlast_prefill(index == gridDim.z * gridDim.y * splits - 1);
}

void decode(const Params& p, DecodeShare share, Context& context) {
  constexpr int kMinSplitKeys = 128;
  constexpr int kSmsPerBusyBlock = 3;
  const int multiprocessors = context.device().multiprocessors;
  const DecodeGrid grid(p, share, /*crew=*/1);
  const int64_t unsplit_blocks = int64_t{grid.width.value} * p.batch;
  const int keys = p.max_visible_keys();
  const unsigned splits = std::bit_floor<unsigned>(
      std::min<int64_t>({kMaxCluster, keys / kMinSplitKeys, multiprocessors / unsplit_blocks}));
  // A lone sequence's blocks may be enough to keep the memory busy. They are not if they must
  // widen 8-bit keys, or read the same keys for several blocks of rows.
  const bool suits_any_length = p.batch == 1 && !p.float8 && grid.width.value == p.kv_heads &&
                                splits * grid.width.value * kSmsPerBusyBlock >= multiprocessors;
  if (splits < 2 || (keys / splits > most_unsplit_keys(p) && !suits_any_length)) {
    return sm80::decode(p, share, context);
  }
  with_cache_type(p, [&]<class T, int D, bool Float8>() {
    const LaunchShape shape = {.grid = dim3(splits, grid.width.value, p.batch),
                               .block = DecodeShape<D>::kThreads,
                               .cluster = splits};
    if (!launch<cluster_decode_kernel<T, D, Float8>, sizeof(ClusterShared<D, Float8>)>(
            context, shape, p, grid)) {
      sm80::decode(p, share, context);
    }
  });
}

}  // namespace archwheel::sink_attention::sm90a
