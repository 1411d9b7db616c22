#include "runner.hpp"

#include <algorithm>

#include "attention.hpp"
#include "attributes.hpp"
#include "convolve.hpp"
#include "delta_net.hpp"
#include "index.hpp"
#include "route.hpp"
#include "spillway/compressed_operations.h"
#include "spillway/formats.hpp"
#include "spillway/plugin.hpp"
#include "spillway/stream_operations.h"
#include "spillway/weight_types.hpp"

namespace cpu {
namespace {

PackedLayout layout_of(const spw_operation& operation, const spw_operand& packed) {
  return {packed.columns, spw::weight_types_in(operation)};
}

constexpr uint64_t head_tokens = 4 * batch_tokens;

PackedLayout head_layout(const spw_operation& operation) {
  const spw_operand& weights = operation.operands[SPW_HEADS_WEIGHTS];
  return {weights.columns, uint64_t{1} << weights.type};
}

Projection projection_of(const spw_operation& operation) {
  const spw_operand& in = operation.operands[SPW_PROJECT_IN];
  return {operation.operands[SPW_PROJECT_OUT],
          in,
          operation.operands[SPW_PROJECT_WEIGHTS],
          spw::operand(operation, SPW_PROJECT_BIAS),
          layout_of(operation, in),
          spw::attribute(operation, "accumulate") != 0,
          nullptr,
          nullptr,
          static_cast<float>(spw::attribute(operation, "scale", 1))};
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
  if (name == SPW_LATENT_ATTENTION) return latent_scratch_bytes(operation);
  if (name == SPW_INDEX || name == SPW_INDEX_ENTRIES) return index_scratch_bytes(operation);
  if (name == SPW_INDEX_BLOCKS) return block_index_scratch_bytes(operation);
  if (name == SPW_PROJECT_HEADS) {
    return whole_attribute(operation, "heads") * head_layout(operation).token_bytes() *
           std::min(head_tokens, operation.operands[SPW_HEADS_OUT].rows);
  }
  return 0;
}

bool Runner::run(std::span<const spw_operation> operations, void* scratch) {
  if (operations.empty()) pool_.rest();
  projections_.clear();
  for (const spw_operation& operation : operations) {
    const std::string_view name = operation.name;
    if (name == SPW_PROJECT) {
      queue_projection(projection_of(operation));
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
      run_attention(math_, pool_, operation);
    } else if (name == SPW_LATENT_ATTENTION) {
      run_latent_attention(math_, pool_, operation, scratch);
    } else if (name == SPW_INDEX) {
      run_index(math_, pool_, operation, scratch);
    } else if (name == SPW_INDEX_BLOCKS) {
      run_block_index(math_, pool_, operation, scratch);
    } else if (name == SPW_INDEX_ENTRIES) {
      run_entry_index(math_, pool_, operation, scratch);
    } else if (name == SPW_COMPRESS) {
      run_compress(math_, pool_, operation);
    } else if (name == SPW_COMPRESSED_ATTENTION) {
      run_compressed_attention(math_, pool_, operation);
    } else if (name == SPW_PROJECT_HEADS) {
      project_heads(operation, scratch);
    } else if (name == SPW_CONVOLVE) {
      run_convolution(pool_, operation);
    } else if (name == SPW_READ_STREAMS || name == SPW_WRITE_STREAMS || name == SPW_MATCH_STREAMS) {
      streams(operation);
    } else if (name == SPW_EMBED) {
      embed(operation);
    } else if (name == SPW_SCATTER) {
      scatter(operation);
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

void Runner::scatter(const spw_operation& operation) {
  const spw_operand& out = operation.operands[SPW_SCATTER_OUT];
  const spw_operand& in = operation.operands[SPW_SCATTER_IN];
  const spw_operand& indices = operation.operands[SPW_SCATTER_INDICES];
  pool_.for_each(in.rows, in.columns, [&](uint64_t row) {
    std::copy_n(row_of(in, row), in.columns, row_of(out, *row_of<int32_t>(indices, row)));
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
                    static_cast<int32_t>(spw::attribute(operation, "curve")),
                    real_attribute(operation, "limit")};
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

void Runner::streams(const spw_operation& operation) {
  const std::string_view name = operation.name;
  const auto operand = [&](size_t index) { return spw::operand(operation, index); };
  // The operands that `read_streams` has lie where those of `write_streams` do.
  const Streams job{.out = operand(SPW_WRITE_OUT),
                    .in = operand(SPW_WRITE_IN),
                    .gates = operand(SPW_WRITE_GATES),
                    .bias = operand(SPW_WRITE_BIAS),
                    .mixes = operand(SPW_WRITE_MIXES),
                    .mix_bias = operand(SPW_WRITE_MIX_BIAS),
                    .query = operand(SPW_MATCH_QUERY),
                    .value = operand(SPW_MATCH_VALUE),
                    .scale = real_attribute(operation, "scale"),
                    .mix_scale = real_attribute(operation, "mix_scale"),
                    .epsilon = real_attribute(operation, "epsilon"),
                    .iterations = whole_attribute(operation, "iterations")};
  const auto function = name == SPW_READ_STREAMS    ? math_.read_streams
                        : name == SPW_WRITE_STREAMS ? math_.write_streams
                                                    : math_.match_streams;
  pool_.for_each(job.out.rows, (job.out.columns + job.in.columns) * element_products,
                 [&](uint64_t token) { function(job, token); });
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

// Each head's input is packed by itself, a few batches of tokens at a time.
void Runner::project_heads(const spw_operation& operation, void* scratch) {
  const spw_operand& out = operation.operands[SPW_HEADS_OUT];
  const spw_operand& in = operation.operands[SPW_HEADS_IN];
  const spw_operand& weights = operation.operands[SPW_HEADS_WEIGHTS];
  const uint64_t heads = whole_attribute(operation, "heads");
  const uint64_t rows = weights.rows / heads;
  const PackedLayout layout = head_layout(operation);
  for (uint64_t first = 0; first < out.rows; first += head_tokens) {
    const uint64_t tokens = std::min(head_tokens, out.rows - first);
    const auto part = [&](const spw_operand& whole, uint64_t head, uint64_t columns) {
      return spw_operand{row_of(whole, first) + head * (whole.columns / heads), tokens, columns,
                         whole.stride, SPW_TYPE_F32};
    };
    const auto packed = [&](uint64_t head) {
      return spw_operand{static_cast<std::byte*>(scratch) + head * tokens * layout.token_bytes(),
                         tokens, weights.columns, 0, SPW_TYPE_PACKED};
    };
    pool_.for_each(heads * tokens, weights.columns * element_products, [&](uint64_t unit) {
      const uint64_t head = unit / tokens;
      math_.pack({Packing::Kind::plain, packed(head), part(in, head, weights.columns), spw::absent,
                  layout},
                 unit % tokens);
    });
    for (uint64_t head = 0; head < heads; ++head) {
      queue_projection(
          {part(out, head, rows),
           packed(head),
           {row_of(weights, head * rows), rows, weights.columns, weights.stride, weights.type},
           spw::absent,
           layout});
    }
    run_projections();
  }
}

void Runner::queue_projection(const Projection& job) {
  const spw_operand& in = job.in;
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
