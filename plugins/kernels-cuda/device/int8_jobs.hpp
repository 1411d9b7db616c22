// The kernels that multiply quantised weights on the 8-bit tensor cores, as host code sees them.
#pragma once

#include "expert_jobs.hpp"

namespace spw::cuda {

void launch_int8(Launcher& launcher, const ProjectJob& job, void* scratch);

// A stage of routed experts. The gated one reads tokens and writes `inner`, which the other reads.
struct Int8ExpertJob {
  ExpertStage stage;
  Choices choices;
  SortedPairs sorted;
  const Int8Step* tokens;
  Int8Step* inner;  // with a row for each pair, in the sorted order
  Rows<float> out;
};
void launch(Launcher& launcher, const Int8ExpertJob& job);

}  // namespace spw::cuda
