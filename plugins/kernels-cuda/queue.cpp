#include "queue.hpp"

#include <cmath>

namespace spw::cuda {

Queue::Queue(Host host, const char* track) : host_(host), track_(track) {
  if (!host_.tracing()) return;
  latest_ = stamp();
  require(cudaEventSynchronize(latest_.get()), "read the GPU's clock");
  latest_ns_ = host_.now_ns();
}

Queue::~Queue() {
  cudaStreamSynchronize(stream());
  report_ended_spans();
}

Marker Queue::stamp() {
  Marker marker = make_marker(cudaEventDefault);
  require(cudaEventRecord(marker.get(), stream()), "read the GPU's clock");
  return marker;
}

uint64_t Queue::time_of(Marker& marker) {
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, latest_.get(), marker.get());
  latest_ = std::move(marker);
  return latest_ns_ += std::llround(1e6 * milliseconds);
}

void Queue::report_ended_spans() {
  for (; !spans_.empty() && cudaEventQuery(spans_.front().end.get()) == cudaSuccess;
       spans_.pop_front()) {
    Span& span = spans_.front();
    const uint64_t start_ns = time_of(span.start);
    host_.trace(track_, span.name.c_str(), start_ns, time_of(span.end));
  }
}

void Event::record(const Queue& queue, bool sleep) {
  cudaEvent_t marker = (sleep ? sleeping_ : spinning_).get();
  require(cudaEventRecord(marker, queue.stream()), "record an event");
  current_ = marker;
}

void Event::await_in(const Queue& queue) const {
  require(cudaStreamWaitEvent(queue.stream(), current_), "make a queue wait");
}

bool Event::reached(bool block) const {
  const cudaError_t status = block ? cudaEventSynchronize(current_) : cudaEventQuery(current_);
  if (status == cudaErrorNotReady) return false;
  require(status, "finish the GPU's work");
  return true;
}

}  // namespace spw::cuda
