#include "runner.hpp"

#include <algorithm>

#include "attributes.hpp"
#include "delta_net.hpp"
#include "route.hpp"
#include "spillway/formats.hpp"
#include "spillway/plugin.hpp"
#include "spillway/weight_types.hpp"

namespace cpu {
namespace {

PackedLayout layout_of(const spw_operation& operation, const spw_operand& packed) {
  return {packed.columns, spw::weight_types_in(operation)};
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

uint64_t Runner::scratch_bytes(const spw_operation& operation) {
  const std::string_view name = operation.name;
  if (name == SPW_EXPERTS) return Experts::scratch_bytes(operation);
  if (name == SPW_DELTA_NET) return DeltaNet(operation, nullptr).scratch_bytes();
  return 0;
}

bool Runner::run(std::span<const spw_operation> operations, void* scratch) {
  if (operations.empty()) pool_.rest();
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
      pack(operation, Packing::Kind::glu);
    } else if (name == SPW_EXPERTS) {
      experts_.start(operation, scratch);
      if (&operation == &operations.back()) return false;
      finish();
    } else if (name == SPW_ROUTE) {
      route(operation);
    } else if (name == SPW_MIX) {
      mix(operation);
    } else if (name == SPW_BLEND) {
      blend(operation);
    } else if (name == SPW_DELTA_NET) {
      delta_net(operation, scratch);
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
  return true;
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
                    real_attribute(operation, "epsilon"),
                    static_cast<int32_t>(spw::attribute(operation, "curve"))};
  pool_.for_each(out.rows, out.columns * element_products,
                 [&](uint64_t token) { math_.pack(job, token); });
}

void Runner::blend(const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const Blend job{.out = operand(SPW_BLEND_OUT),
                  .in = operand(SPW_BLEND_IN),
                  .factor = operand(SPW_BLEND_FACTOR),
                  .gate = operand(SPW_BLEND_GATE),
                  .addend = operand(SPW_BLEND_ADDEND),
                  .group = whole_attribute(operation, "group"),
                  .epsilon = real_attribute(operation, "epsilon"),
                  .scale = real_attribute(operation, "scale"),
                  .cap = real_attribute(operation, "cap")};
  pool_.for_each(job.out.rows, job.out.columns * element_products,
                 [&](uint64_t token) { math_.blend(job, token); });
}

void Runner::route(const spw_operation& operation) {
  const Router router(operation);
  const spw_operand& scores = operation.operands[SPW_ROUTE_SCORES];
  pool_.for_each(scores.rows, scores.columns * element_products * element_products,
                 [&](uint64_t token) { router.route(token); });
}

void Runner::mix(const spw_operation& operation) {
  const Mix job{operation.operands[SPW_MIX_OUT], operation.operands[SPW_MIX_IN],
                operation.operands[SPW_MIX_WEIGHTS], spw::attribute(operation, "accumulate") != 0};
  pool_.for_each(job.out.rows, job.out.columns * job.weights.columns * 4,
                 [&](uint64_t token) { math_.mix(job, token); });
}

void Runner::delta_net(const spw_operation& operation, void* scratch) {
  const DeltaNet job(operation, scratch);
  pool_.for_each(job.heads, job.out.rows * job.memory_floats() * element_products,
                 [&](uint64_t head) { math_.recur(job, head); });
  pool_.for_each(job.segments.rows, job.mixed.columns * element_products,
                 [&](uint64_t index) { job.keep_inputs(job.segment(index)); });
}

void Runner::attention(const spw_operation& operation) {
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  const uint64_t size = whole_attribute(operation, "head_size");
  const uint64_t given_heads = whole_attribute(operation, "kv_heads");
  const uint64_t kv_heads =
      given_heads > 0 ? given_heads : operand(SPW_ATTENTION_KEY).columns / size;
  const float gain = real_attribute(operation, "rotary_gain");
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
      .sinks = operand(SPW_ATTENTION_SINKS),
      .head_size = size,
      .heads = operand(SPW_ATTENTION_OUT).columns / size,
      .kv_heads = kv_heads,
      .slot_bytes = spw_kv_slot_bytes(operand(SPW_ATTENTION_CACHE).type, kv_heads, size),
      .window = whole_attribute(operation, "window"),
      .scale = real_attribute(operation, "scale"),
      .epsilon = real_attribute(operation, "epsilon"),
      .rotary_gain = gain != 0 ? gain : 1,
      .rotary_halves = spw::attribute(operation, "rotary_halves") != 0,
      .gated = spw::attribute(operation, "gated") != 0};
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

  const uint64_t bound = whole_attribute(operation, "slot_bound");
  const uint64_t slots = job.window > 0 ? std::min(job.window, bound) : bound;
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
  const uint64_t rows = unit_rows(in.rows);
  const uint64_t batch_size = spw::divide_up(in.rows, spw::divide_up(in.rows, batch_tokens));
  const uint64_t batch_units = spw::divide_up(job.weights.rows, rows);
  const uint64_t first = projections_.empty() ? 0 : projections_.back().units.end;
  const uint64_t count = batch_units * spw::divide_up(in.rows, batch_size);
  projections_.push_back({job, rows, batch_size, batch_units, {first, first + count}});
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
                  pieces({first, first + count}, queued->unit_rows, job.weights.rows));
    units.begin += count;
    if (units.begin == queued->units.end) ++queued;
  }
}

}  // namespace cpu
