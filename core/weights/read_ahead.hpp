// Decides which experts are read from the drive before their layer has chosen: a policy's guesses
// while decoding, and all of them in file order for a prompt.
#pragma once

#include "weights/expert_cache.hpp"

namespace spillway {

// What it reads stays pinned in RAM until its layer is reached, and only then counts as cached.
class ReadAhead {
 public:
  ReadAhead(WeightStore& store, ExpertCache& cache) : store_(store), cache_(cache) {}

  bool awaits(ExpertId id) const;
  // Once the layer's routing is known: gives up the reads of those that it has not chosen.
  void settle(const ExpertLayer& layer, ExpertTotals& totals);

  // In this order, in place of the earlier guesses.
  void guess(const ExpertLayer& layer, std::span<const ExpertId> advised, ExpertTotals& totals);

  // Keeps a window of reads going: of `wanted`, and after those of all from `onward` on.
  void sweep(const ExpertLayer& layer, std::span<const ExpertId> wanted,
             std::optional<ExpertId> onward, bool whole_layer);
  // At the start of each pass.
  void reset();

 private:
  bool start(ExpertId id, Priority priority, size_t most);
  // Returns whether anything was still awaited of it.
  bool let_go(ExpertId id, bool wanted);

  WeightStore& store_;
  ExpertCache& cache_;
  std::vector<ExpertId> awaited_;
  bool guessing_ = false;
  ExpertId cursor_ = 0;  // of the sweep
};

}  // namespace spillway
