// The kernels of routed experts, as host code sees them. A pair is a token and one of its choices.
#pragma once

#include "jobs.hpp"

namespace spw::cuda {

struct RouteJob {
  Rows<float> weights;
  Rows<int32_t> choices;
  Rows<const float> scores;
  const float* bias;
  const float* factors;
  int tokens;
  int experts;
  int k;
  float scale;
  bool sigmoid;
  bool normalize;
  int groups;
  int groups_used;
  int group_best;
  bool root_softplus;
  Rows<const float> table;  // of each token's choices, where the scores do not decide them
  Rows<const int32_t> token_numbers;
};
void launch(Launcher& launcher, const RouteJob& job);

struct MixJob {
  Rows<float> out;
  Rows<const float> in;
  Rows<const float> weights;
  int tokens;
  int columns;
  int k;
  bool accumulate;
};
void launch(Launcher& launcher, const MixJob& job);

struct Choices {
  const int32_t* experts;  // of each pair
  const uint64_t* table;
  int pairs;
  int k;
  int expert_count;
};

// One of an expert's three matrices.
struct ExpertMatrix {
  static constexpr int run_columns = 256;  // whole blocks of every format

  SPW_INLINE float scale(int expert) const { return scales != nullptr ? scales[expert] : 1; }

  Rows<const float> bias;
  const float* scales;
  uint64_t row_bytes;
  int run_bytes;
  int32_t type;
  int table_column;
};

// An expert is two stages. In the gated one, half of a block takes rows of gate and half the same
// rows of up. In the other, both halves take rows of down.
struct ExpertStage {
  SPW_INLINE int first_row(int block, int half, int half_rows) const {
    return (gated ? block : 2 * block + half) * half_rows;
  }
  SPW_INLINE int row_blocks(int half_rows) const {
    return (rows - 1) / first_row(1, 0, half_rows) + 1;
  }

  ExpertMatrix halves[2];
  int rows;
  int columns;
  Curve curve;
  bool gated;
};

// A stage for `count` pairs from `first`, each of which reads its expert for itself. The gated
// stage normalises its token if there is a factor, and writes row pair - first, which the other
// reads. That one must be launched right behind it.
struct PairJob {
  ExpertStage stage;
  Choices choices;
  Rows<float> out;
  Rows<const float> in;
  const float* factor;
  float epsilon;
  int first;
  int count;
};
void launch(Launcher& launcher, const PairJob& job);

// Pairs that chose the same expert: entries `first` and on of the sorted pairs.
struct alignas(16) PairGroup {
  static constexpr int most_pairs = 64;
  int expert;
  int first;
  int count;
};

// The pairs whose experts are present. Their order varies from run to run, and changes no result.
struct SortedPairs {
  int32_t* pairs;
  PairGroup* groups;
  int* group_count;
};

struct SortJob {
  SortedPairs out;
  Choices choices;
};
void launch(Launcher& launcher, const SortJob& job);

// A stage on the tensor cores, for any weights but F32 and rows that are multiples of 8 columns.
// The gated stage reads tokens and writes BF16 rows in the sorted order, which the other reads.
struct GroupedMatmulJob {
  ExpertStage stage;
  Choices choices;
  SortedPairs sorted;
  Rows<char> out;
  const uint16_t* in;  // dense BF16
};
void launch(Launcher& launcher, const GroupedMatmulJob& job);

}  // namespace spw::cuda
