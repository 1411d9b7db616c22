// Fills the caches of experts, the most popular first: the devices' before the first pass, and one
// in RAM that is backed by the drive while passes run.
#pragma once

#include "weights/expert_cache.hpp"

namespace spillway {

class ExpertLoader {
 public:
  using Progress = std::function<void(uint64_t done, uint64_t total)>;

  ExpertLoader(WeightStore& store, ExpertCache& cache) : store_(store), cache_(cache) {}

  // Under each new plan. After the first, it brings only the experts that a plan with all of them
  // on the device lacks. Returns whether it had to wait for any.
  bool load(const Progress& progress);
  // Before each pass: resumes what a new plan has interrupted, and pins what has arrived.
  void go_on();
  void finish();

 private:
  void load_now(std::span<const ExpertId> ids, const std::function<void(ExpertId)>& loaded);
  void bring_to_free_slot(ExpertId id);
  void pin_filled_blocks(size_t most);

  WeightStore& store_;
  ExpertCache& cache_;
  bool loaded_ = false;
  std::vector<ExpertId> background_;
  bool unpinned_blocks_ = false;
};

}  // namespace spillway
