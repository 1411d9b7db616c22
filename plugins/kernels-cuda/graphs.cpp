#include "graphs.hpp"

namespace spw::cuda {
namespace {

// A shorter run is launched as fast without a graph.
constexpr size_t least_graph_operations = 4;
// Graphs take device memory, so the oldest are dropped beyond this many operations in all.
constexpr size_t most_graph_operations = 8192;

}  // namespace

void Graphs::run(const spw_run& run, cudaStream_t stream,
                 const std::function<void(cudaStream_t)>& enqueue) {
  if (run.replay_key == 0 || run.operation_count < least_graph_operations) return enqueue(stream);
  const auto found = by_key_.find(run.replay_key);
  if (found != by_key_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    Graph& graph = entries_.front().graph;
    if (!graph) graph = record(enqueue);
    return require(cudaGraphLaunch(graph.get(), stream), "replay a run");
  }

  // Recording costs several launches, so it waits until the key comes back.
  enqueue(stream);
  while (!entries_.empty() && operations_ + run.operation_count > most_graph_operations) {
    operations_ -= entries_.back().operations;
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
  entries_.push_front({run.replay_key, run.operation_count, nullptr});
  by_key_[run.replay_key] = entries_.begin();
  operations_ += run.operation_count;
}

Graphs::Graph Graphs::record(const std::function<void(cudaStream_t)>& enqueue) {
  require(cudaStreamBeginCapture(recorder_.get(), cudaStreamCaptureModeRelaxed), "record a run");
  spw_error error;
  const spw_status enqueued = guard(&error, [&] { enqueue(recorder_.get()); });
  cudaGraph_t recording = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(recorder_.get(), &recording);
  const Owner<cudaGraph_t, cudaGraphDestroy> owner(recording);
  if (enqueued != SPW_OK) throw Failure(enqueued, error.message);
  require(ended, "record a run");
  cudaGraphExec_t graph = nullptr;
  require(cudaGraphInstantiate(&graph, recording, 0), "record a run");
  return Graph(graph);
}

}  // namespace spw::cuda
