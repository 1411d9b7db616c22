// A submission queue and its completion queue, driven by the CPU or by a GPU thread.
#pragma once

#include "driver/protocol.hpp"

#ifdef __CUDACC__
#define SPW_ANYWHERE __host__ __device__
#else
#define SPW_ANYWHERE
#endif

namespace spw::nvme {

// On x86 the compiler's ordering is enough, for the uncached BAR too.
SPW_ANYWHERE inline void device_fence() {
#if defined(__CUDA_ARCH__)
  __threadfence_system();
#elif defined(__aarch64__)
  asm volatile("dsb sy" ::: "memory");
#endif
}

// Reads a word that another party writes. Later reads see all that was written before it.
SPW_ANYWHERE inline uint32_t acquire(const uint32_t* word) {
#ifdef __CUDA_ARCH__
  const uint32_t value = *static_cast<const volatile uint32_t*>(word);
#else
  const uint32_t value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
  device_fence();
  return value;
}

// Writes a word that another party reads, after all earlier writes. It never reads the word.
SPW_ANYWHERE inline void publish(uint32_t* word, uint32_t value) {
  device_fence();
#ifdef __CUDA_ARCH__
  *static_cast<volatile uint32_t*>(word) = value;
#else
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

// A queue of this size fills one page, so it is contiguous even without an IOMMU.
inline constexpr uint32_t most_queue_entries = memory_page_bytes / sizeof(Command);

// The caller keeps fewer than `entries` commands outstanding.
struct QueuePair {
  Command* commands = nullptr;
  Completion* completions = nullptr;  // zeroed
  uint32_t* command_doorbell = nullptr;
  uint32_t* completion_doorbell = nullptr;
  uint32_t entries = 0;
  uint32_t tail = 0;
  uint32_t head = 0;
  uint32_t phase = 1;

  struct Outcome {
    uint32_t id;
    uint32_t status;
  };

  SPW_ANYWHERE void push(const Command& command) {
    commands[tail] = command;
    tail = (tail + 1) % entries;
  }
  SPW_ANYWHERE void ring_commands() const { publish(command_doorbell, tail); }

  SPW_ANYWHERE bool pop(Outcome& outcome) {
    const uint32_t word = acquire(&completions[head].outcome);
    if ((word >> 16 & 1) != phase) return false;
    outcome = {word & 0xffff, word >> 17};
    head = (head + 1) % entries;
    if (head == 0) phase ^= 1;
    return true;
  }
  SPW_ANYWHERE void ring_completions() const { publish(completion_doorbell, head); }
};

}  // namespace spw::nvme
