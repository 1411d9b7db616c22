#include "experts.hpp"

#include "attributes.hpp"
#include "spillway/formats.hpp"
#include "spillway/plugin.hpp"

namespace cpu {
namespace {

uint64_t type_bit(const spw_operand& weights) { return uint64_t{1} << weights.type; }

auto operands_of(const spw_operation& operation) {
  std::array<spw_operand, SPW_EXPERTS_DOWN_SCALE + 1> operands{};
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = spw::operand(operation, i);
  return operands;
}

}  // namespace

Experts::Call::Call(const spw_operation& operation, void* scratch)
    : operands(operands_of(operation)),
      norm{
          .kind = is_given(at(SPW_EXPERTS_FACTOR)) ? Packing::Kind::rms_norm : Packing::Kind::plain,
          .in = at(SPW_EXPERTS_IN),
          .factor = at(SPW_EXPERTS_FACTOR),
          .layout = {at(SPW_EXPERTS_IN).columns,
                     type_bit(at(SPW_EXPERTS_GATE)) | type_bit(at(SPW_EXPERTS_UP))},
          .epsilon = real_attribute(operation, "epsilon")},
      glu{.kind = Packing::Kind::glu,
          .layout = {at(SPW_EXPERTS_DOWN).columns, type_bit(at(SPW_EXPERTS_DOWN))},
          .curve = static_cast<int32_t>(spw::attribute(operation, "curve")),
          .limit = real_attribute(operation, "limit")} {
  const auto take = [&](uint64_t bytes) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(scratch) + scratch_bytes;
    scratch_bytes += spw::round_up(bytes, cache_line_bytes);
    return reinterpret_cast<void*>(address);
  };
  const uint64_t choices = at(SPW_EXPERTS_OUT).rows;
  const uint64_t rows = std::min(choices, job_choices);
  const uint64_t inner = at(SPW_EXPERTS_GATE).rows;
  out_rows = static_cast<uint32_t*>(take(choices * sizeof(uint32_t)));
  tokens = static_cast<uint32_t*>(take(choices * sizeof(uint32_t)));
  norm.out.data = take(norm.in.rows * norm.layout.token_bytes());
  glu.in = spw::floats(take(rows * inner * sizeof(float)), rows, inner);
  glu.factor = spw::floats(take(rows * inner * sizeof(float)), rows, inner);
  glu.out.data = take(rows * glu.layout.token_bytes());
}

uint64_t Experts::scratch_bytes(const spw_operation& operation) {
  return Call(operation, nullptr).scratch_bytes;
}

void Experts::start(const spw_operation& operation, void* scratch) {
  Call& call = call_.emplace(operation, scratch);
  sort_choices(call);
  pack_tokens(call);
  uint64_t batches = 0;
  uint64_t taken = 0;  // by this job
  uint64_t sorted = 0;
  for (uint64_t expert = 0; expert < call.at(SPW_EXPERTS_TABLE).rows; ++expert) {
    while (sorted < ends_[expert]) {
      const uint64_t left = ends_[expert] - sorted;
      const uint64_t count = spw::divide_up(left, spw::divide_up(left, batch_tokens));
      if (taken + count > job_choices) {
        start_job(call, batches);
        pool_.finish();
        call.out_rows += taken;
        call.tokens += taken;
        batches = taken = 0;
      }
      batches_[batches].expert = expert;
      batches_[batches++].choices = {taken, taken + count};
      taken += count;
      sorted += count;
    }
  }
  if (batches > 0) start_job(call, batches);
}

// A counting sort, of the choices whose experts are present.
void Experts::sort_choices(const Call& call) {
  const uint64_t experts = call.at(SPW_EXPERTS_TABLE).rows;
  const auto for_each_choice = [&](auto use) {
    uint32_t row = 0;
    for (uint32_t token = 0; token < call.norm.in.rows; ++token) {
      for (const int32_t expert : call.choices_of(token)) {
        if (call.present(expert)) use(expert, token, row);
        ++row;
      }
    }
  };
  std::fill_n(ends_.begin(), experts + 1, 0);
  for_each_choice([&](int32_t expert, uint32_t, uint32_t) { ++ends_[expert + 1]; });
  for (uint64_t expert = 1; expert < experts; ++expert) ends_[expert] += ends_[expert - 1];
  for_each_choice([&](int32_t expert, uint32_t token, uint32_t row) {
    call.tokens[ends_[expert]] = token;
    call.out_rows[ends_[expert]++] = row;
  });
}

void Experts::pack_tokens(const Call& call) {
  pool_.for_each(call.norm.in.rows, call.norm.in.columns * element_products, [&](uint64_t token) {
    const auto present = [&](int32_t expert) { return call.present(expert); };
    if (std::ranges::any_of(call.choices_of(token), present)) math_.pack(call.norm, token);
  });
}

void Experts::start_job(const Call& call, uint64_t batches) {
  const uint64_t hidden = call.at(SPW_EXPERTS_DOWN).rows;
  const uint64_t inner = call.at(SPW_EXPERTS_DOWN).columns;
  uint64_t most_tokens = 0;
  for (const Batch& batch : std::span(batches_).first(batches)) {
    most_tokens = std::max(most_tokens, batch.choices.size());
  }
  // All units have about as many weights.
  const uint64_t rows = unit_rows(most_tokens);
  const uint64_t down_rows = rows * spw::divide_up(hidden, inner);
  const ExpertJob& job =
      job_.emplace(ExpertJob{*this, call, batches, rows, spw::divide_up(inner, rows), down_rows,
                             spw::divide_up(hidden, down_rows)});
  for (Batch& batch : std::span(batches_).first(batches)) {
    batch.pending.store(2 * job.inner_units + 1, std::memory_order_relaxed);
  }
  pool_.start(batches * (2 * job.inner_units + job.down_units), rows * hidden * most_tokens, job);
}

void Experts::ExpertJob::operator()(Range units) const {
  const uint64_t first_down = batches * 2 * inner_units;
  while (units.begin < units.end) {
    units.begin +=
        units.begin < first_down
            ? experts.project_inner(*this, units)
            : experts.project_down(*this, {units.begin - first_down, units.end - first_down});
  }
}

// Whoever ends a batch's gate and up packs their product, while the others go on.
uint64_t Experts::project_inner(const ExpertJob& job, Range units) {
  const uint64_t matrix = units.begin / job.inner_units;
  const uint64_t first = units.begin % job.inner_units;
  const uint64_t count = std::min(units.size(), job.inner_units - first);
  Batch& batch = batches_[matrix / 2];
  const Projection product = projection(job.call, batch, matrix % 2);
  math_.project(product, batch.choices,
                pieces({first, first + count}, job.inner_rows, product.weights.rows));
  if (batch.pending.fetch_sub(count, std::memory_order_acq_rel) == count + 1) {
    for (uint64_t choice = batch.choices.begin; choice < batch.choices.end; ++choice) {
      math_.pack(job.call.glu, choice);
    }
    batch.pending.store(0, std::memory_order_release);
  }
  return count;
}

uint64_t Experts::project_down(const ExpertJob& job, Range units) {
  const uint64_t first = units.begin % job.down_units;
  const uint64_t count = std::min(units.size(), job.down_units - first);
  const Batch& batch = batches_[units.begin / job.down_units];
  const Projection product = projection(job.call, batch, SPW_EXPERTS_DOWN - SPW_EXPERTS_GATE);
  const Range rows = pieces({first, first + count}, job.down_rows, product.weights.rows);
  Pool::await_zero(batch.pending);
  math_.project(product, batch.choices, rows);
  return count;
}

// `matrix` is a column of the table.
Projection Experts::projection(const Call& call, const Batch& batch, size_t matrix) const {
  spw_operand weights = call.at(SPW_EXPERTS_GATE + matrix);
  weights.data = call.addresses(batch.expert)[matrix];
  weights.stride = spw::format_info(weights.type).row_bytes(weights.columns);
  spw_operand bias = call.at(SPW_EXPERTS_GATE_BIAS + matrix);
  if (bias.type != SPW_TYPE_ABSENT) bias.data = row_of(bias, batch.expert);
  const spw_operand& scales = call.at(SPW_EXPERTS_GATE_SCALE + matrix);
  const float scale = scales.type != SPW_TYPE_ABSENT ? *row_of(scales, batch.expert) : 1;
  if (SPW_EXPERTS_GATE + matrix == SPW_EXPERTS_DOWN) {
    return {call.at(SPW_EXPERTS_OUT),
            call.glu.out,
            weights,
            bias,
            call.glu.layout,
            false,
            nullptr,
            call.out_rows,
            scale};
  }
  return {matrix == 0 ? call.glu.in : call.glu.factor,
          call.norm.out,
          weights,
          bias,
          call.norm.layout,
          false,
          call.tokens,
          nullptr,
          scale};
}

}  // namespace cpu
