#include "runner.hpp"

#include <algorithm>

#include "spillway/formats.hpp"
#include "spillway/operations.hpp"
#include "spillway/plugin.hpp"

namespace cpu {
namespace {

// An element that is handled alone costs about as much as this many products of a projection.
constexpr uint64_t element_products = 16;

float real_attribute(const spw_operation& operation, std::string_view name) {
  return static_cast<float>(spw::attribute(operation, name));
}

PackedLayout layout_of(const spw_operation& operation, const spw_operand& packed) {
  return {packed.columns, static_cast<uint64_t>(spw::attribute(operation, "weight_types"))};
}

// Piece `index` of [0, total), in pieces of `size`.
Range piece(uint64_t index, uint64_t size, uint64_t total) {
  return {index * size, std::min((index + 1) * size, total)};
}

}  // namespace

PackedLayout::PackedLayout(uint64_t columns, uint64_t weight_types) {
  constexpr uint64_t float_types = 1 << SPW_TYPE_F32 | 1 << SPW_TYPE_F16 | 1 << SPW_TYPE_BF16;
  const uint64_t padded = spw::round_up(columns, chunk_columns);
  if ((weight_types & float_types) != 0) float_bytes = padded * sizeof(float);
  if ((weight_types & ~float_types) != 0) {
    slice_bytes = padded + padded / spw::group_weights * 2 * sizeof(float);
  }
}

void Runner::run(std::span<const spw_operation> operations) {
  projections_.clear();
  for (const spw_operation& operation : operations) {
    const std::string_view name = operation.name;
    if (name == SPW_PROJECT) {
      queue_projection(operation);
      continue;
    }
    run_projections();
    if (name == SPW_PACK) {
      pack(operation, Packing::Kind::plain);
    } else if (name == SPW_RMS_NORM) {
      pack(operation, Packing::Kind::rms_norm);
    } else if (name == SPW_GLU) {
      pack(operation, Packing::Kind::swiglu);
    } else if (name == SPW_ATTENTION) {
      attention(operation);
    } else if (name == SPW_EMBED) {
      embed(operation);
    } else if (name == SPW_SELECT) {
      select(operation);
    } else if (name == SPW_TOP_K) {
      top_k(operation);
    } else {
      throw spw::Failure(SPW_UNSUPPORTED, "kernels-cpu has no operation " + std::string(name));
    }
  }
  run_projections();
}

void Runner::embed(const spw_operation& operation) {
  const spw_operand& out = operation.operands[SPW_EMBED_OUT];
  const spw_operand& rows = operation.operands[SPW_EMBED_ROWS];
  const auto type = static_cast<int32_t>(spw::attribute(operation, "type"));
  pool_.for_each(out.rows, out.columns * element_products, [&](uint64_t token) {
    spw::decode_row(type, *row_of<const void*>(rows, token), out.columns, row_of(out, token));
  });
}

void Runner::select(const spw_operation& operation) {
  const spw_operand& out = operation.operands[SPW_SELECT_OUT];
  const spw_operand& in = operation.operands[SPW_SELECT_IN];
  const spw_operand& indices = operation.operands[SPW_SELECT_INDICES];
  pool_.for_each(out.rows, out.columns, [&](uint64_t row) {
    std::copy_n(row_of(in, *row_of<int32_t>(indices, row)), out.columns, row_of(out, row));
  });
}

void Runner::top_k(const spw_operation& operation) {
  const TopK job{operation.operands[SPW_TOP_K_VALUES], operation.operands[SPW_TOP_K_INDICES],
                 operation.operands[SPW_TOP_K_IN], real_attribute(operation, "scale")};
  pool_.for_each(job.in.rows, job.in.columns * element_products,
                 [&](uint64_t row) { math_.top_k(job, row); });
}

void Runner::pack(const spw_operation& operation, Packing::Kind kind) {
  const spw_operand& out = operation.operands[SPW_PACK_OUT];
  const Packing job{kind,
                    out,
                    operation.operands[SPW_PACK_IN],
                    spw::operand(operation, SPW_PACK_FACTOR),
                    layout_of(operation, out),
                    real_attribute(operation, "epsilon")};
  pool_.for_each(out.rows, out.columns * element_products,
                 [&](uint64_t token) { math_.pack(job, token); });
}

void Runner::attention(const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const auto size = static_cast<uint64_t>(spw::attribute(operation, "head_size"));
  const uint64_t kv_heads = operand(SPW_ATTENTION_KEY).columns / size;
  const Attention job{
      .out = operand(SPW_ATTENTION_OUT),
      .query = operand(SPW_ATTENTION_QUERY),
      .key = operand(SPW_ATTENTION_KEY),
      .value = operand(SPW_ATTENTION_VALUE),
      .cache = operand(SPW_ATTENTION_CACHE),
      .positions = operand(SPW_ATTENTION_POSITIONS),
      .segments = operand(SPW_ATTENTION_SEGMENTS),
      .tables = operand(SPW_ATTENTION_TABLES),
      .frequencies = operand(SPW_ATTENTION_FREQUENCIES),
      .query_norm = operand(SPW_ATTENTION_QUERY_NORM),
      .key_norm = operand(SPW_ATTENTION_KEY_NORM),
      .head_size = size,
      .heads = operand(SPW_ATTENTION_QUERY).columns / size,
      .kv_heads = kv_heads,
      .slot_bytes = spw_kv_slot_bytes(operand(SPW_ATTENTION_CACHE).type, kv_heads, size),
      .scale = real_attribute(operation, "scale"),
      .epsilon = real_attribute(operation, "epsilon"),
      .rotary_halves = spw::attribute(operation, "rotary_halves") != 0};
  const uint64_t tokens = job.query.rows;
  pool_.for_each(tokens, job.query.columns * element_products,
                 [&](uint64_t token) { math_.store(job, token); });

  // Large units read the cache less often, but every thread needs one.
  const uint64_t group = job.heads / kv_heads;
  uint64_t unit_tokens = most_attending_tokens;
  uint64_t unit_heads = std::min(group, most_attending_heads);
  const auto token_pieces = [&] { return spw::divide_up(tokens, unit_tokens); };
  const auto group_pieces = [&] { return spw::divide_up(group, unit_heads); };
  const auto units = [&] { return kv_heads * group_pieces() * token_pieces(); };
  while (unit_tokens > 1 && units() < 4 * threads()) unit_tokens /= 2;
  while (unit_heads > 1 && 2 * units() <= threads()) unit_heads = spw::divide_up(unit_heads, 2);

  const auto slots = static_cast<uint64_t>(spw::attribute(operation, "slot_bound"));
  pool_.for_each(units(), 4 * unit_tokens * unit_heads * size * slots, [&](uint64_t unit) {
    const uint64_t head_piece = unit / token_pieces();
    const uint64_t first_head = head_piece / group_pieces() * group;
    const Range heads = piece(head_piece % group_pieces(), unit_heads, group);
    math_.attend(job, piece(unit % token_pieces(), unit_tokens, tokens),
                 {first_head + heads.begin, first_head + heads.end});
  });
}

void Runner::queue_projection(const spw_operation& operation) {
  const spw_operand& in = operation.operands[SPW_PROJECT_IN];
  const Projection job{operation.operands[SPW_PROJECT_OUT],
                       in,
                       operation.operands[SPW_PROJECT_WEIGHTS],
                       spw::operand(operation, SPW_PROJECT_BIAS),
                       layout_of(operation, in),
                       spw::attribute(operation, "accumulate") != 0};
  if (in.rows == 0 || job.weights.rows == 0) return;
  const uint64_t unit_rows = in.rows == 1 ? 4 : panel_rows;
  const uint64_t batch_size = spw::divide_up(in.rows, spw::divide_up(in.rows, batch_tokens));
  const uint64_t batch_units = spw::divide_up(job.weights.rows, unit_rows);
  const uint64_t first = projections_.empty() ? 0 : projections_.back().units.end;
  const uint64_t count = batch_units * spw::divide_up(in.rows, batch_size);
  projections_.push_back({job, unit_rows, batch_size, batch_units, {first, first + count}});
}

void Runner::run_projections() {
  if (projections_.empty()) return;
  const QueuedProjection& last = projections_.back();
  pool_.share(last.units.end, last.unit_rows * last.batch_size * last.job.weights.columns,
              [&](Range units) { project_units(units); });
  projections_.clear();
}

void Runner::project_units(Range units) const {
  auto queued = std::ranges::partition_point(
      projections_, [&](const QueuedProjection& entry) { return entry.units.end <= units.begin; });
  while (units.begin < units.end) {
    const Projection& job = queued->job;
    const uint64_t batch = (units.begin - queued->units.begin) / queued->batch_units;
    const uint64_t first = (units.begin - queued->units.begin) % queued->batch_units;
    const uint64_t count = std::min(units.size(), queued->batch_units - first);
    math_.project(job, piece(batch, queued->batch_size, job.in.rows),
                  {first * queued->unit_rows,
                   std::min((first + count) * queued->unit_rows, job.weights.rows)});
    units.begin += count;
    if (units.begin == queued->units.end) ++queued;
  }
}

}  // namespace cpu
