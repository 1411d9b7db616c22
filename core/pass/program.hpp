// A pass of one shape under one plan, worked out in advance: what runs where, and in which order.
#pragma once

#include <deque>
#include <variant>

#include "pass/model_memory.hpp"
#include "pass/state_stream.hpp"

namespace spillway {

// A stage is the main device's, unless it names another.
struct Program {
  // Operations on resident weights.
  struct Run {
    std::vector<spw_operation> operations;
    uint64_t replay_key = 0;
    size_t device = 0;
    std::span<std::byte> scratch;  // of a secondary device
  };
  // A projection by the route's next tile. Without one, the tile only comes to its place.
  struct Streamed {
    spw::Operation* operation = nullptr;
    size_t device = 0;
    std::span<std::byte> scratch;
  };
  // An operation on the KV cache, while that overflows. It makes the next of `state_uses`.
  struct Paged {
    spw::Operation* operation = nullptr;
  };
  // Copies to RAM: a step's input for the CPU and the secondary devices, or the results of one of
  // those. The main device's own tiles of the step are queued between the two.
  struct Download {
    std::vector<spw_copy> copies;
    size_t device = 0;
  };
  // Copies from RAM, once the last download of the device `after` is done.
  struct Upload {
    std::vector<spw_copy> copies;
    size_t device = 0;
    size_t after = 0;
  };
  struct CpuRun {
    std::vector<spw_operation> operations;
    std::vector<spw_copy> uploads;
  };
  // A layer's experts, where they are not all on the device. See ExpertDispatcher.
  struct Routed {
    size_t layer = 0;  // among those with experts
    spw::Operation* device = nullptr;
    spw::Operation* cpu = nullptr;  // if it may take part
    // For each secondary device that has slots for experts.
    struct Secondary {
      spw::Operation* operation = nullptr;
      std::span<std::byte> scratch;
    };
    PerDevice<Secondary> secondary;
    // With those: room in the relay for every output and its index, and on each device the memory
    // that is idle while experts run.
    std::byte* relayed_outputs = nullptr;
    int32_t* relayed_rows = nullptr;
    PerDevice<std::span<std::byte>> idle;
    // Entry i is the routers of the next i + 1 layers. One runs once the routing is on its way.
    std::vector<Run> look_ahead;
    // In a span: where its chunk's tokens begin, and whether others follow at this layer.
    size_t first_token = 0;
    bool in_span = false;
    bool more_chunks = false;
  };
  // Appends a chunk of a span after the first, and sends its tables to the device.
  struct Inputs {
    size_t chunk = 0;
  };
  struct Observe {
    size_t block = 0;
  };
  using Stage =
      std::variant<Run, Streamed, Paged, Download, Upload, CpuRun, Routed, Inputs, Observe>;

  std::deque<spw::Operation> operations;  // own what the stages point to
  std::vector<Stage> stages;
  Route route;
  std::vector<StateUse> state_uses;
  TierBytes bytes;
  Traffic traffic;
  DeviceTraffic secondary_traffic;
  uint64_t loading_bytes = 0;  // of tiles that reach their place in this pass
};

struct ProgramContext {
  ModelMemory& memory;
  const StateStream& state;
  std::span<const OperationWriter> chunks;  // one, unless the pass is a span
  bool sees_routing = false;
  const OperationWriter* cpu;       // null when the device computes everything
  std::vector<bool> cpu_tiles;      // empty for none
  std::vector<uint8_t> devices;     // that compute each tile
  PerDevice<uint64_t> unit_tokens;  // that each takes through the gated units, if they are divided
};

Program write_program(const ProgramContext& context, const Pass& pass);

}  // namespace spillway
