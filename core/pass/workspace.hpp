// Where a pass keeps its inputs and activations, as offsets into one region.
#pragma once

#include "plan/footprint.hpp"
#include "plugin/kernel_set.hpp"

namespace spillway {

inline constexpr size_t most_layers_ahead = 4;

using PerActivation = Per<Activation, activation_count>;

struct Workspace {
  // What lasts from one block to the next lies from `own_start` on. The rest, which the chunks of a
  // span take turns in, follows it, from `shared_start` at the earliest.
  Workspace(const Footprint& footprint, const KernelSet& kernels, const PassShape& shape,
            uint64_t own_start = 0, uint64_t shared_start = 0);

  // The rows of one embedding table. Those that are not resident last until the first block.
  struct Lookup {
    const Embed* step = nullptr;
    uint64_t count = 0;
    uint64_t addresses = 0;
    uint64_t rows = 0;
    uint64_t stride = 0;
  };

  // The inputs come first, so that one copy brings them all.
  uint64_t positions = 0;
  uint64_t tokens = 0;
  uint64_t outputs = 0;
  uint64_t segments = 0;
  uint64_t recurrences = 0;
  std::vector<Lookup> lookups;
  uint64_t words = 0;
  uint64_t window_words = 0;
  uint64_t inputs_end = 0;
  uint64_t own_end = 0;

  PerActivation activations;
  PerActivation strides;
  // A layer's routing, and guesses at later ones'. The first choices lie just before the
  // residual, so that one copy hands both to the CPU.
  std::array<uint64_t, 1 + most_layers_ahead> choices{};
  std::array<uint64_t, 2> choice_weights{};
  uint64_t expert_outputs = 0;
  uint64_t selected = 0;  // the residual of the tokens that give logits
  uint64_t top_values = 0;
  uint64_t top_indices = 0;
  uint64_t packed = 0;
  uint64_t packed_bytes = 0;
  uint64_t scratch = 0;  // comes last, and is as long as the kernel set asks
};

// The mask of SPW_PACK's `weight_types`.
uint64_t weight_types(const Model& model, const Linear& linear);

}  // namespace spillway
