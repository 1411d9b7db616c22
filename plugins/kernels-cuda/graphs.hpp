// Runs that come back, recorded as CUDA graphs.
#pragma once

#include <functional>
#include <list>
#include <unordered_map>

#include "runtime.hpp"

namespace spw::cuda {

class Graphs {
 public:
  // Queues the run on `stream`. `enqueue` puts its kernels on the stream that it is given.
  void run(const spw_run& run, cudaStream_t stream,
           const std::function<void(cudaStream_t)>& enqueue);

 private:
  using Graph = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;
  struct Entry {
    uint64_t key;
    size_t operations;
    Graph graph;
  };

  Graph record(const std::function<void(cudaStream_t)>& enqueue);

  Stream recorder_ = make_stream();
  std::list<Entry> entries_;  // the latest used comes first
  std::unordered_map<uint64_t, std::list<Entry>::iterator> by_key_;
  size_t operations_ = 0;
};

}  // namespace spw::cuda
