#include "experts.hpp"

#include <algorithm>

#include "spillway/plugin.hpp"

namespace spw::cuda {
namespace {

// Of one launch of the matrix-vector kernel. It bounds the scratch.
constexpr int most_single_pairs = 256;

Choices choices_of(const Fields& fields) {
  return {static_cast<const int32_t*>(fields[SPW_EXPERTS_CHOICES].data),
          static_cast<const uint64_t*>(fields[SPW_EXPERTS_TABLE].data),
          fields.rows(SPW_EXPERTS_OUT), fields.columns(SPW_EXPERTS_CHOICES),
          fields.rows(SPW_EXPERTS_TABLE)};
}

ExpertMatrix matrix_of(const Fields& fields, int index) {
  const int table_column = index - SPW_EXPERTS_GATE;
  const FormatInfo format = format_info(fields[index].type);
  return {fields[SPW_EXPERTS_GATE_BIAS + table_column],
          fields.vector(SPW_EXPERTS_GATE_SCALE + table_column),
          format.row_bytes(fields[index].columns),
          static_cast<int>(format.row_bytes(ExpertMatrix::run_columns)),
          fields[index].type,
          table_column};
}

ExpertStage stage_of(const Fields& fields, int first, int second) {
  return {{matrix_of(fields, first), matrix_of(fields, second)},
          fields.rows(first),
          fields.columns(first),
          fields.curve(),
          first != second};
}

// Sorting pays beyond two pairs for each expert. F32 weights stay F32, as in a projection.
bool groups_by_expert(const Fields& fields) {
  for (const int index : {SPW_EXPERTS_GATE, SPW_EXPERTS_UP, SPW_EXPERTS_DOWN}) {
    if (fields[index].type == SPW_TYPE_F32 || fields[index].columns % 8 != 0) return false;
  }
  return fields.rows(SPW_EXPERTS_IN) > few_tokens &&
         fields.rows(SPW_EXPERTS_OUT) > 2 * fields.rows(SPW_EXPERTS_TABLE);
}

// The scratch of the tensor-core kernel, laid out from `start`.
struct GroupedScratch {
  GroupedScratch(const Fields& fields, uint64_t start) : end(start) {
    const uint64_t pairs = fields[SPW_EXPERTS_OUT].rows;
    take(tokens, fields[SPW_EXPERTS_IN].rows * fields[SPW_EXPERTS_IN].columns);
    take(inner, pairs * fields[SPW_EXPERTS_GATE].rows);
    take(sorted.pairs, pairs);
    take(sorted.groups, pairs / PairGroup::most_pairs + fields[SPW_EXPERTS_TABLE].rows);
    take(sorted.group_count, 1);
  }

  template <class Element>
  void take(Element*& part, uint64_t count) {
    part = reinterpret_cast<Element*>(end);
    end += round_up(count * sizeof(Element), 256);
  }

  uint16_t* tokens = nullptr;  // BF16 [T, n], normalised
  uint16_t* inner = nullptr;   // BF16 [pairs, m], sorted
  SortedPairs sorted{};
  uint64_t end;
};

void launch_grouped(Launcher& launcher, const Fields& fields, const ExpertStage& gated,
                    const ExpertStage& down, void* scratch) {
  const GroupedScratch parts(fields, reinterpret_cast<uint64_t>(scratch));
  const Choices choices = choices_of(fields);
  const spw_operand inner{parts.inner, 0, 0, gated.rows * sizeof(uint16_t), SPW_TYPE_BF16};
  launch(launcher, SortJob{parts.sorted, choices});
  launch(launcher,
         PackJob{.kind = fields.has(SPW_EXPERTS_FACTOR) ? PackKind::rms_norm : PackKind::plain,
                 .out = {.tokens = fields.rows(SPW_EXPERTS_IN),
                         .columns = gated.columns,
                         .bf16 = parts.tokens},
                 .in = fields[SPW_EXPERTS_IN],
                 .factor = fields[SPW_EXPERTS_FACTOR],
                 .epsilon = fields.real("epsilon")});
  launch(launcher, GroupedMatmulJob{gated, choices, parts.sorted, inner, parts.tokens});
  launch(launcher,
         GroupedMatmulJob{down, choices, parts.sorted, fields[SPW_EXPERTS_OUT], parts.inner});
}

void launch_pairs(Launcher& launcher, const Fields& fields, const ExpertStage& gated,
                  const ExpertStage& down, void* scratch) {
  const Choices choices = choices_of(fields);
  const spw_operand inner = floats(scratch, most_single_pairs, gated.rows);
  for (int first = 0; first < choices.pairs; first += most_single_pairs) {
    const int count = std::min(most_single_pairs, choices.pairs - first);
    launch(launcher,
           PairJob{gated, choices, inner, fields[SPW_EXPERTS_IN], fields.vector(SPW_EXPERTS_FACTOR),
                   fields.real("epsilon"), first, count});
    launch(launcher,
           PairJob{down, choices, fields[SPW_EXPERTS_OUT], inner, nullptr, 0, first, count});
  }
}

}  // namespace

RouteJob route_job(const Fields& fields) {
  return {fields[SPW_ROUTE_WEIGHTS],
          fields[SPW_ROUTE_CHOICES],
          fields[SPW_ROUTE_SCORES],
          fields.vector(SPW_ROUTE_BIAS),
          fields.vector(SPW_ROUTE_FACTORS),
          fields.rows(SPW_ROUTE_SCORES),
          fields.columns(SPW_ROUTE_SCORES),
          fields.columns(SPW_ROUTE_WEIGHTS),
          fields.real("scale"),
          fields.whole("sigmoid") != 0,
          fields.whole("normalize") != 0,
          fields.whole("groups"),
          fields.whole("groups_used"),
          fields.whole("group_best"),
          fields.whole("root_softplus") != 0,
          fields[SPW_ROUTE_TABLE],
          fields[SPW_ROUTE_TOKENS]};
}

MixJob mix_job(const Fields& fields) {
  return {fields[SPW_MIX_OUT],
          fields[SPW_MIX_IN],
          fields[SPW_MIX_WEIGHTS],
          fields.rows(SPW_MIX_OUT),
          fields.columns(SPW_MIX_OUT),
          fields.columns(SPW_MIX_WEIGHTS),
          fields.whole("accumulate") != 0};
}

// Enough for either way, so that it never shrinks as a shape grows.
uint64_t experts_scratch_bytes(const Fields& fields) {
  const uint64_t single_pairs = std::min(fields.rows(SPW_EXPERTS_OUT), most_single_pairs);
  return std::max(single_pairs * fields[SPW_EXPERTS_GATE].rows * sizeof(float),
                  GroupedScratch(fields, 0).end);
}

void launch_experts(Launcher& launcher, const Fields& fields, void* scratch) {
  (groups_by_expert(fields) ? launch_grouped : launch_pairs)(
      launcher, fields, stage_of(fields, SPW_EXPERTS_GATE, SPW_EXPERTS_UP),
      stage_of(fields, SPW_EXPERTS_DOWN, SPW_EXPERTS_DOWN), scratch);
}

}  // namespace spw::cuda
