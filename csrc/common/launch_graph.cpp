#include "common/launch_graph.h"

#include <cuda.h>

#include <array>
#include <compare>
#include <map>
#include <mutex>

#include "common/driver.h"
#include "common/launch_group.h"

namespace archwheel {
namespace {

// The first driver with both dependent launch in graphs and a test for green contexts.
constexpr int kLeastCuda = 12040;
// Graphs are never freed, so a process that keeps making streams stops getting new ones.
constexpr size_t kMaxGraphs = 256;

struct Driver {
  struct Entry {
    const char* name;

    template <class Function>
    operator Function*() const {
      return driver_function<Function>(name, kLeastCuda);
    }
  };

  decltype(cuStreamIsCapturing)* is_capturing = Entry{"cuStreamIsCapturing"};
  decltype(cuThreadExchangeStreamCaptureMode)* swap_mode =
      Entry{"cuThreadExchangeStreamCaptureMode"};
  decltype(cuStreamGetId)* stream_id = Entry{"cuStreamGetId"};
  decltype(cuStreamGetGreenCtx)* green_context = Entry{"cuStreamGetGreenCtx"};
  decltype(cuGraphCreate)* create = Entry{"cuGraphCreate"};
  decltype(cuGraphAddKernelNode)* add_node = Entry{"cuGraphAddKernelNode"};
  decltype(cuGraphKernelNodeSetAttribute)* set_attribute = Entry{"cuGraphKernelNodeSetAttribute"};
  decltype(cuGraphAddDependencies_v2)* add_edges = Entry{"cuGraphAddDependencies"};
  decltype(cuGraphInstantiateWithFlags)* instantiate = Entry{"cuGraphInstantiateWithFlags"};
  decltype(cuGraphExecKernelNodeSetParams)* update = Entry{"cuGraphExecKernelNodeSetParams"};
  decltype(cuGraphLaunch)* launch = Entry{"cuGraphLaunch"};
};

// Null if the driver is too old.
const Driver* find_driver() {
  int version = 0;
  check_cuda(cudaDriverGetVersion(&version), "reading the driver's version");
  return version >= kLeastCuda ? new Driver : nullptr;
}

// In the default mode, the calls made here would void a capture that another thread has under way.
class RelaxedCaptureMode {
 public:
  explicit RelaxedCaptureMode(const Driver& driver) : driver_(driver) { driver_.swap_mode(&mode_); }
  ~RelaxedCaptureMode() { driver_.swap_mode(&mode_); }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// What an update cannot change. The launches of one graph never overlap, so each stream has its
// own.
struct GraphKey {
  struct Node {
    uintptr_t function;
    std::array<unsigned, 3> cluster;
    bool starts_early;

    auto operator<=>(const Node&) const = default;
  };

  unsigned long long stream_id;
  std::array<Node, LaunchGroup::kMaxLaunches> nodes;

  auto operator<=>(const GraphKey&) const = default;
};

CUDA_KERNEL_NODE_PARAMS node_parameters(const KernelLaunch& launch) {
  const auto& [grid, block, cluster] = launch.shape;
  return {launch.function,     grid.x,          grid.y, grid.z, block.x, block.y, block.z,
          launch.shared_bytes, launch.arguments};
}

// Every driver call here returns zero on success.
class Graph {
 public:
  Graph(const Driver& driver, std::span<const KernelLaunch> launches, cudaStream_t stream)
      : driver_(driver) {
    // A graph would run outside the share of the SMs that a green context's stream has.
    CUgreenCtx green = nullptr;
    if (driver_.green_context(stream, &green) || green || driver_.create(&graph_, 0)) return;
    for (size_t i = 0; i < launches.size(); ++i) {
      if (!add_node(i, launches[i])) return;
    }
    usable_ = !driver_.instantiate(&executable_, graph_, 0);
  }

  // Launches that are already on the stream keep their arguments.
  bool launch(std::span<const KernelLaunch> launches, cudaStream_t stream) {
    if (!usable_) return false;
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < launches.size(); ++i) {
      const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(launches[i]);
      if (driver_.update(executable_, nodes_[i], &parameters)) return false;
    }
    return !driver_.launch(executable_, stream);
  }

 private:
  bool add_node(size_t index, const KernelLaunch& launch) {
    CUgraphNode& node = nodes_[index];
    const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(launch);
    if (driver_.add_node(&node, graph_, nullptr, 0, &parameters)) return false;
    if (const dim3 size = launch.shape.cluster; launch.shape.has_clusters()) {
      const CUlaunchAttributeValue value = {.clusterDim = {size.x, size.y, size.z}};
      if (driver_.set_attribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value)) return false;
    }
    const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                   .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    return index == 0 || !driver_.add_edges(graph_, &nodes_[index - 1], &node,
                                            launch.starts_early ? &early : nullptr, 1);
  }

  const Driver& driver_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  CUgraphNode nodes_[LaunchGroup::kMaxLaunches] = {};
  bool usable_ = false;
  std::mutex mutex_;
};

Graph* find_graph(const Driver& driver, std::span<const KernelLaunch> launches,
                  cudaStream_t stream) {
  // Not destroyed at exit, when other threads may still be launching.
  static auto& graphs = *new std::map<GraphKey, Graph>;
  static std::mutex mutex;
  GraphKey key = {};
  if (driver.stream_id(stream, &key.stream_id)) return nullptr;
  for (size_t i = 0; i < launches.size(); ++i) {
    const dim3 cluster = launches[i].shape.cluster;
    key.nodes[i] = {reinterpret_cast<uintptr_t>(launches[i].function),
                    {cluster.x, cluster.y, cluster.z},
                    launches[i].starts_early};
  }
  const std::lock_guard lock(mutex);
  if (graphs.size() == kMaxGraphs && !graphs.contains(key)) return nullptr;
  return &graphs.try_emplace(key, driver, launches, stream).first->second;
}

}  // namespace

bool launch_as_graph(std::span<const KernelLaunch> launches, cudaStream_t stream) {
  if (is_turned_off("ARCHWHEEL_LAUNCH_GRAPHS")) return false;
  static const Driver* const driver = find_driver();
  CUstreamCaptureStatus capture;
  if (driver == nullptr || driver->is_capturing(stream, &capture) ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return false;
  }
  const RelaxedCaptureMode relaxed(*driver);
  Graph* graph = find_graph(*driver, launches, stream);
  return graph != nullptr && graph->launch(launches, stream);
}

}  // namespace archwheel
