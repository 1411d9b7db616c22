// An ordered queue of work, the events that mark points in it, and its track of the timeline.
#pragma once

#include <atomic>
#include <deque>

#include "runtime.hpp"

namespace spw::cuda {

class Queue {
 public:
  Queue(Host host, const char* track);
  ~Queue();

  cudaStream_t stream() const { return stream_.get(); }

  // Calls `work`, and puts what it queues on the timeline.
  template <class Work>
  void add(std::string_view name, Work&& work) {
    if (!host_.tracing()) return work();
    Span span{std::string(name), stamp(), nullptr};
    work();
    span.end = stamp();
    spans_.push_back(std::move(span));
    report_ended_spans();
  }

 private:
  struct Span {
    std::string name;
    Marker start;
    Marker end;
  };

  Marker stamp();
  uint64_t time_of(Marker& marker);
  void report_ended_spans();

  Host host_;
  const char* track_;
  Stream stream_ = make_stream();
  std::deque<Span> spans_;
  // The GPU gives only differences, as floats, so each time is counted from the one before.
  Marker latest_;
  uint64_t latest_ns_ = 0;
};

// Waiting for the compute queue is brief and urgent, so it spins. Waiting for copies sleeps, and
// leaves the core to the CPU's kernels.
class Event {
 public:
  void record(const Queue& queue, bool sleep);
  void await_in(const Queue& queue) const;
  bool reached(bool block) const;

 private:
  Marker spinning_ = make_marker(cudaEventDisableTiming);
  Marker sleeping_ = make_marker(cudaEventDisableTiming | cudaEventBlockingSync);
  std::atomic<cudaEvent_t> current_ = spinning_.get();
};

}  // namespace spw::cuda
