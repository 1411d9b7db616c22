// project_heads, in every format that the kernel set has.
#include <algorithm>
#include <cmath>

#include "conformance/kernels_projection.hpp"
#include "spillway/sparse_operations.h"

namespace spillway::conformance {
namespace {

struct HeadsShape {
  int32_t type;
  uint64_t tokens;
  uint64_t heads;
  uint64_t rows;  // of one head's matrix
  uint64_t columns;
  uint64_t unread = 0;  // columns at the end of each head of the input, which hold NaN
  Activations activations = Activations::bell;
  Layout layout = Layout::dense;
};

void try_heads(KernelSet& kernels, const HeadsShape& shape) {
  const auto& [type, tokens, heads, rows, columns, unread, activations, layout] = shape;
  Random random(tokens * columns + type);
  const Weights weights = random_weights(random, type, heads * rows, columns);
  const Matrix read = random_activations(
      random, {.tokens = tokens, .columns = heads * columns, .activations = activations});
  Matrix in(tokens, heads * (columns + unread));
  std::ranges::fill(in.values, std::nanf(""));
  Table<Expected> expected(tokens, heads * rows);
  for (uint64_t t = 0; t < tokens; ++t) {
    for (uint64_t head = 0; head < heads; ++head) {
      const float* first = read[t] + head * columns;
      std::copy_n(first, columns, in[t] + head * (columns + unread));
      const std::vector<double> values(first, first + columns);
      const std::vector<double> variances =
          product_variances(values, type, activations == Activations::whole);
      for (uint64_t row = head * rows; row < (head + 1) * rows; ++row) {
        expected[t][row] = dot_reference(weights.decoded[row], values, variances, 0);
      }
    }
  }
  Rig rig(kernels);
  const spw_operand out = rig.matrix(tokens, heads * rows, layout);
  const spw_operand matrices = rig.weights(type, heads * rows, columns);
  rig.write(matrices.data, weights.bytes);
  rig.run({{SPW_PROJECT_HEADS,
            {out, rig.matrix(in, layout), matrices},
            {{"heads", static_cast<double>(heads)}}}});
  rig.verify(fmt::format("project_heads of {} {} tokens with {} heads of {}, through {} [{}, {}]",
                         tokens, name_of(layout), heads, columns + unread,
                         spw::format_info(type).name, rows, columns),
             out, expected);
}

}  // namespace

void add_project_heads_cases(KernelSuite& suite) {
  suite.add("ProjectsHeadsInEveryFormat", [](KernelSet& kernels) {
    for (const int32_t type : weight_types_of(kernels)) {
      const uint64_t block = spw::format_info(type).block_weights;
      const uint64_t least = block == 1 ? 7 : block;
      const uint64_t odd = block == 1 ? 172 : 3 * block;
      for (const HeadsShape& shape : std::vector<HeadsShape>{
               {type, 1, 1, 1, least},
               {type, 1, 5, 37, odd, 3, Activations::whole, Layout::awkward},
               {type, 2, 4, 128, 512, 0, Activations::whole},
               {type, 5, 3, 64, std::max<uint64_t>(block, 128), 64, Activations::extreme},
               {type, 9, 7, 3, least, 1, Activations::bell, Layout::awkward},
               {type, 33, 2, 19, odd, 0, Activations::extreme, Layout::awkward},
               {type, 37, 3, 22, block == 1 ? 40 : odd, 1, Activations::bell, Layout::awkward},
               {type, 130, 3, 16, std::max<uint64_t>(block, 128), 64, Activations::whole}}) {
        try_heads(kernels, shape);
      }
    }
  });

  suite.add_for_shapes("ProjectsTheHeadsOfGlmAndDeepSeek", try_heads,
                       {{SPW_TYPE_Q8_0, 1, 128, 512, 128, 64},
                        {SPW_TYPE_Q4_K, 3, 128, 128, 512},
                        {SPW_TYPE_BF16, 2, 64, 512, 256},
                        {SPW_TYPE_Q8_0, 70, 4, 512, 128, 64},
                        {SPW_TYPE_Q8_0, 70, 4, 256, 512},
                        {SPW_TYPE_Q8_0, 1, 2, 257, 4096, 3, Activations::bell, Layout::awkward},
                        {SPW_TYPE_Q4_K, 3, 3, 37, 2048},
                        {SPW_TYPE_F16, 2, 2, 19, 2052},
                        {SPW_TYPE_Q8_0, 9, 2, 257, 4096, 3, Activations::bell, Layout::awkward},
                        {SPW_TYPE_Q4_K, 70, 2, 256, 4096}});
}

}  // namespace spillway::conformance
