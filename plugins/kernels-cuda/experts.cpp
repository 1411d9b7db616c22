#include "experts.hpp"

#include <algorithm>

#include "device/int8_jobs.hpp"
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

// The nearest to `wanted` that takes these weights. F32 weights stay F32, as in a projection.
Path nearest_path(const Fields& fields, Path wanted) {
  for (const int index : {SPW_EXPERTS_GATE, SPW_EXPERTS_UP, SPW_EXPERTS_DOWN}) {
    const spw_operand& weights = fields[index];
    if (weights.type == SPW_TYPE_F32 || weights.columns % 8 != 0) return Path::matvec;
    if (wanted == Path::int8 && family_of(weights.type) == Family::f16) wanted = Path::bf16;
  }
  return wanted;
}

Path path_for(const Gpu& gpu, const Fields& fields) {
  if (fields.rows(SPW_EXPERTS_IN) <= few_tokens && !gpu.hand_over.forced) return Path::matvec;
  const uint64_t pairs_each =
      divide_up(fields[SPW_EXPERTS_OUT].rows, fields[SPW_EXPERTS_TABLE].rows);
  return nearest_path(fields, gpu.hand_over.path(Family::experts, pairs_each));
}

// The scratch of a tensor-core kernel, whose activations are `Element`s of `Columns` columns.
template <class Element, uint64_t Columns>
struct GroupedScratch {
  GroupedScratch(const Fields& fields, void* start) : layout(start) {
    const spw_operand& in = fields[SPW_EXPERTS_IN];
    const uint64_t pairs = fields[SPW_EXPERTS_OUT].rows;
    layout.take(tokens, in.rows * divide_up(in.columns, Columns));
    layout.take(inner, pairs * divide_up(fields[SPW_EXPERTS_GATE].rows, Columns));
    layout.take(sorted.pairs, pairs);
    layout.take(sorted.groups, pairs / PairGroup::most_pairs + fields[SPW_EXPERTS_TABLE].rows);
    layout.take(sorted.group_count, 1);
  }

  ScratchLayout layout;
  Element* tokens = nullptr;  // [T, n], normalised
  Element* inner = nullptr;   // [pairs, m], sorted
  SortedPairs sorted{};
};
using Bf16Scratch = GroupedScratch<uint16_t, 1>;
using Int8Scratch = GroupedScratch<Int8Step, Int8Step::columns>;

// `tokens` has the form to write, and gets its shape here.
void sort_and_pack(Launcher& launcher, const Fields& fields, const SortedPairs& sorted,
                   Packed tokens) {
  tokens.tokens = fields.rows(SPW_EXPERTS_IN);
  tokens.columns = fields.columns(SPW_EXPERTS_IN);
  launch(launcher, SortJob{sorted, choices_of(fields)});
  launch(launcher,
         PackJob{.kind = fields.has(SPW_EXPERTS_FACTOR) ? PackKind::rms_norm : PackKind::plain,
                 .out = tokens,
                 .in = fields[SPW_EXPERTS_IN],
                 .factor = fields[SPW_EXPERTS_FACTOR],
                 .epsilon = fields.real("epsilon")});
}

void launch_bf16_groups(Launcher& launcher, const Fields& fields, const ExpertStage& gated,
                        const ExpertStage& down, void* scratch) {
  const Bf16Scratch parts(fields, scratch);
  const Choices choices = choices_of(fields);
  const spw_operand inner{parts.inner, 0, 0, gated.rows * sizeof(uint16_t), SPW_TYPE_BF16};
  sort_and_pack(launcher, fields, parts.sorted, {.bf16 = parts.tokens});
  launch(launcher, GroupedMatmulJob{gated, choices, parts.sorted, inner, parts.tokens});
  launch(launcher,
         GroupedMatmulJob{down, choices, parts.sorted, fields[SPW_EXPERTS_OUT], parts.inner});
}

void launch_int8_groups(Launcher& launcher, const Fields& fields, const ExpertStage& gated,
                        const ExpertStage& down, void* scratch) {
  const Int8Scratch parts(fields, scratch);
  sort_and_pack(launcher, fields, parts.sorted, {.steps = parts.tokens});
  for (const ExpertStage& stage : {gated, down}) {
    launch(launcher, Int8ExpertJob{stage, choices_of(fields), parts.sorted, parts.tokens,
                                   parts.inner, fields[SPW_EXPERTS_OUT]});
  }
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

// Enough for every path, so that it never shrinks as a shape grows.
uint64_t experts_scratch_bytes(const Gpu& gpu, const Fields& fields) {
  const uint64_t single_pairs = std::min(fields.rows(SPW_EXPERTS_OUT), most_single_pairs);
  const bool may_use_int8 = std::ranges::count(gpu.hand_over[Family::experts], Path::int8) > 0;
  return std::max({single_pairs * fields[SPW_EXPERTS_GATE].rows * sizeof(float),
                   Bf16Scratch(fields, nullptr).layout.bytes(),
                   may_use_int8 ? Int8Scratch(fields, nullptr).layout.bytes() : 0});
}

void launch_experts(Launcher& launcher, const Fields& fields, void* scratch) {
  const Path path = path_for(launcher.gpu(), fields);
  const auto launch_stages = path == Path::matvec ? launch_pairs
                             : path == Path::int8 ? launch_int8_groups
                                                  : launch_bf16_groups;
  launch_stages(launcher, fields, stage_of(fields, SPW_EXPERTS_GATE, SPW_EXPERTS_UP),
                stage_of(fields, SPW_EXPERTS_DOWN, SPW_EXPERTS_DOWN), scratch);
}

}  // namespace spw::cuda
