#include "wide_heads.hpp"

#include "projection.hpp"
#include "spillway/sparse_operations.h"
#include "spillway/weight_types.hpp"

namespace spw::cuda {
namespace {

constexpr uint64_t least_head_weights = 1 << 20;

uint64_t head_rows(const Fields& fields) {
  return fields[SPW_HEADS_WEIGHTS].rows / fields.whole("heads");
}

// The projection of the first head, from an input that is packed at `packed`.
Operation first_head(const Fields& fields, void* packed) {
  spw_operand out = fields[SPW_HEADS_OUT];
  spw_operand weights = fields[SPW_HEADS_WEIGHTS];
  out.columns = weights.rows = head_rows(fields);
  const spw_operand in{packed, out.rows, weights.columns, 0, SPW_TYPE_PACKED};
  return with_weight_types({SPW_PROJECT, {out, in, weights}}, uint64_t{1} << weights.type);
}

// The scratch holds this much of packed input, and then the projection's own.
uint64_t input_bytes(const Gpu& gpu, const Fields& fields) {
  const spw_operand& weights = fields[SPW_HEADS_WEIGHTS];
  return packed_bytes(gpu, fields[SPW_HEADS_IN].rows, weights.columns, uint64_t{1} << weights.type);
}

void advance(spw_operand& operand, uint64_t bytes) {
  operand.data = static_cast<char*>(operand.data) + bytes;
}

}  // namespace

// With fewer tokens, two more launches for each head would cost what they gain.
bool has_wide_heads(const Fields& fields) {
  return fields.operation().name == std::string_view(SPW_PROJECT_HEADS) &&
         fields.rows(SPW_HEADS_OUT) > 2 * few_tokens &&
         head_rows(fields) * fields[SPW_HEADS_WEIGHTS].columns >= least_head_weights;
}

uint64_t wide_heads_scratch_bytes(const Gpu& gpu, const Fields& fields) {
  const Operation project = first_head(fields, nullptr);
  return input_bytes(gpu, fields) + projection_scratch_bytes(gpu, project.view());
}

void launch_wide_heads(Launcher& launcher, Blas& blas, const Fields& fields, char* scratch) {
  const int heads = fields.whole("heads");
  Operation project = first_head(fields, scratch);
  const spw_operation view = project.view();
  spw_operand& weights = project.operands[SPW_PROJECT_WEIGHTS];
  spw_operand in = fields[SPW_HEADS_IN];
  for (int head = 0; head < heads; ++head) {
    launch(launcher,
           PackJob{PackKind::plain, packed_operand(launcher.gpu(), view, SPW_PROJECT_IN), in});
    launch_projections(launcher, blas, {&view, 1}, scratch + input_bytes(launcher.gpu(), fields));
    advance(in, in.columns / heads * sizeof(float));
    advance(weights, weights.rows * format_info(weights.type).row_bytes(weights.columns));
    advance(project.operands[SPW_PROJECT_OUT], weights.rows * sizeof(float));
  }
}

}  // namespace spw::cuda
