// The projection with a matrix for each head, as host code sees it.
#pragma once

#include "jobs.hpp"

namespace spw::cuda {

struct HeadsJob {
  static constexpr int most_size = 4096;  // of `rows` and of `columns`

  Rows<float> out;
  Rows<const float> in;
  const char* weights;
  uint64_t row_bytes;
  int32_t type;
  int tokens;
  int heads;
  int rows;  // of one head
  int columns;
  int in_head_size;
};
uint64_t scratch_bytes(const Gpu& gpu, const HeadsJob& job);
void launch(Launcher& launcher, HeadsJob job, void* scratch);

}  // namespace spw::cuda
