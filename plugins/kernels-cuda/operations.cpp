#include "operations.hpp"

#include "attention.hpp"
#include "device/head_jobs.hpp"
#include "experts.hpp"
#include "fields.hpp"
#include "projection.hpp"
#include "spillway/operation_rules.hpp"
#include "spillway/operations.hpp"
#include "streams.hpp"

namespace spw::cuda {
namespace {

// Kernels count rows and columns in 32 bits, and a grid's second dimension has 16.
constexpr uint64_t most_extent = 1 << 22;
constexpr uint64_t most_expert_extent = 1 << 19;

DeltaJob delta_job(const Fields& fields) {
  const int channels = fields.columns(SPW_DELTA_MIXED);
  const int key_size = fields.whole("key_size");
  const int heads = fields.columns(SPW_DELTA_STRENGTH);
  return {.out = fields[SPW_DELTA_OUT],
          .mixed = fields[SPW_DELTA_MIXED],
          .gate = fields[SPW_DELTA_GATE],
          .decay = fields[SPW_DELTA_DECAY],
          .strength = fields[SPW_DELTA_STRENGTH],
          .states = fields[SPW_DELTA_STATES],
          .segments = fields[SPW_DELTA_SEGMENTS],
          .taps = fields.vector(SPW_DELTA_TAPS),
          .rates = fields.vector(SPW_DELTA_RATES),
          .decay_bias = fields.vector(SPW_DELTA_DECAY_BIAS),
          .norm = fields.vector(SPW_DELTA_NORM),
          .tokens = fields.rows(SPW_DELTA_OUT),
          .segment_count = fields.rows(SPW_DELTA_SEGMENTS),
          .channels = channels,
          .tap_count = fields.columns(SPW_DELTA_TAPS),
          .heads = heads,
          .key_heads = (channels - fields.columns(SPW_DELTA_OUT)) / (2 * key_size),
          .key_size = key_size,
          .value_size = fields.whole("value_size"),
          .head_decays = fields.columns(SPW_DELTA_DECAY) / heads,
          .epsilon = fields.real("epsilon"),
          .key_epsilon = fields.real_or("key_epsilon", fields.real("epsilon")),
          .decay_floor = fields.real("decay_floor"),
          .tiled_heads = fields.whole("tiled_heads") != 0,
          .sigmoid_gate = fields.whole("sigmoid_gate") != 0};
}

BlendJob blend_job(const Fields& fields) {
  return {.out = fields[SPW_BLEND_OUT],
          .in = fields[SPW_BLEND_IN],
          .factor = fields.vector(SPW_BLEND_FACTOR),
          .gate = fields[SPW_BLEND_GATE],
          .addend = fields[SPW_BLEND_ADDEND],
          .tokens = fields.rows(SPW_BLEND_OUT),
          .columns = fields.columns(SPW_BLEND_OUT),
          .group = fields.whole("group"),
          .epsilon = fields.real("epsilon"),
          .scale = fields.real("scale"),
          .cap = fields.real("cap"),
          .wide_factor = fields.columns(SPW_BLEND_FACTOR) > fields.whole("group")};
}

HeadsJob heads_job(const Fields& fields) {
  const spw_operand& weights = fields[SPW_HEADS_WEIGHTS];
  const int heads = fields.whole("heads");
  return {.out = fields[SPW_HEADS_OUT],
          .in = fields[SPW_HEADS_IN],
          .weights = static_cast<const char*>(weights.data),
          .row_bytes = format_info(weights.type).row_bytes(weights.columns),
          .type = weights.type,
          .tokens = fields.rows(SPW_HEADS_OUT),
          .heads = heads,
          .rows = fields.rows(SPW_HEADS_WEIGHTS) / heads,
          .columns = fields.columns(SPW_HEADS_WEIGHTS),
          .in_head_size = fields.columns(SPW_HEADS_IN) / heads};
}

void launch_single(Launcher& launcher, const spw_operation& operation, void* scratch) {
  const std::string_view name = operation.name;
  const Fields fields(operation);
  if (name == SPW_ATTENTION) {
    launch(launcher, attention_job(fields), scratch);
  } else if (name == SPW_LATENT_ATTENTION) {
    launch(launcher, latent_job(fields), scratch);
  } else if (name == SPW_INDEX) {
    launch(launcher, index_job(fields), scratch);
  } else if (name == SPW_PROJECT_HEADS) {
    launch(launcher, heads_job(fields), scratch);
  } else if (name == SPW_READ_STREAMS) {
    launch(launcher, read_streams_job(fields));
  } else if (name == SPW_WRITE_STREAMS) {
    launch(launcher, write_streams_job(fields));
  } else if (name == SPW_MATCH_STREAMS) {
    launch(launcher, match_streams_job(fields));
  } else if (name == SPW_CONVOLVE) {
    launch(launcher, convolve_job(fields));
  } else if (name == SPW_ROUTE) {
    launch_route(launcher, fields);
  } else if (name == SPW_EXPERTS) {
    launch_experts(launcher, fields, scratch);
  } else if (name == SPW_MIX) {
    launch_mix(launcher, fields);
  } else if (name == SPW_DELTA_NET) {
    launch(launcher, delta_job(fields), scratch);
  } else if (name == SPW_BLEND) {
    launch(launcher, blend_job(fields));
  } else if (name == SPW_EMBED) {
    launch(launcher, EmbedJob{fields[SPW_EMBED_OUT], fields[SPW_EMBED_ROWS], fields.whole("type"),
                              fields.rows(SPW_EMBED_OUT), fields.columns(SPW_EMBED_OUT)});
  } else if (name == SPW_SELECT) {
    launch(launcher,
           SelectJob{fields[SPW_SELECT_OUT], fields[SPW_SELECT_IN], fields[SPW_SELECT_INDICES],
                     fields.rows(SPW_SELECT_OUT), fields.columns(SPW_SELECT_OUT)});
  } else if (name == SPW_TOP_K) {
    launch(launcher,
           TopKJob{fields[SPW_TOP_K_VALUES], fields[SPW_TOP_K_INDICES], fields[SPW_TOP_K_IN],
                   fields.rows(SPW_TOP_K_IN), fields.columns(SPW_TOP_K_IN),
                   fields.columns(SPW_TOP_K_VALUES), fields.real("scale")});
  } else {
    const PackKind kind = name == SPW_RMS_NORM ? PackKind::rms_norm
                          : name == SPW_GLU    ? PackKind::glu
                                               : PackKind::plain;
    launch(launcher, PackJob{kind, packed_operand(launcher.gpu(), operation, SPW_PACK_OUT),
                             fields[SPW_PACK_IN], fields[SPW_PACK_FACTOR], fields.real("epsilon"),
                             fields.curve()});
  }
}

}  // namespace

void check_supported(const spw_operation& operation) {
  check_operation(operation, Formats::mask);
  const auto limit = [&](const char* what, uint64_t value, uint64_t most) {
    if (value <= most) return;
    throw Failure(SPW_UNSUPPORTED, std::string(operation.name) + " has " + what + " of " +
                                       std::to_string(value) + "; the GPU's kernels take up to " +
                                       std::to_string(most));
  };
  const Fields fields(operation);
  limit("a head size", fields.whole("head_size"), most_head_size);
  limit("a context", fields.whole("slot_bound"), 1 << slot_bits);
  const std::string_view name = operation.name;
  for (const char* lacked : {"index_blocks", "compress", "index_entries", "compressed_attention",
                             "value_size", "query_growth", "head_selections", "root_softplus"}) {
    if (name != lacked && attribute(operation, lacked) == 0) continue;
    throw Failure(SPW_UNSUPPORTED, std::string("the GPU's kernels lack ") + lacked);
  }
  if (name == SPW_ROUTE) limit("a table's width", fields[SPW_ROUTE_TABLE].columns, 0);
  for (size_t i = 0; i < operation.operand_count; ++i) {
    const bool states = (name == SPW_DELTA_NET && i == SPW_DELTA_STATES) ||
                        (name == SPW_CONVOLVE && i == SPW_CONVOLVE_STATES);
    if (!states) limit("a width", fields[i].columns, most_extent);
  }
  limit("a height", fields[0].rows, most_extent);
  if (name == SPW_ATTENTION) {
    limit("a head count", attention_job(fields).heads, UINT16_MAX);
  } else if (name == SPW_LATENT_ATTENTION) {
    limit("a key size", fields[SPW_LATENT_KEY].columns, most_head_size);
    limit("a head count", latent_job(fields).heads, UINT16_MAX);
  } else if (name == SPW_INDEX) {
    limit("a head size", fields[SPW_INDEX_KEY].columns, most_head_size);
    limit("a head count", index_job(fields).heads, UINT16_MAX);
  } else if (name == SPW_PROJECT_HEADS) {
    const HeadsJob job = heads_job(fields);
    limit("a head size", std::max(job.rows, job.columns), HeadsJob::most_size);
    limit("a head count", job.heads, UINT16_MAX);
  } else if (name == SPW_EXPERTS) {
    const spw_operand& gate = fields[SPW_EXPERTS_GATE];
    limit("a width", std::max(gate.rows, gate.columns), most_expert_extent);
  }
  if (name != SPW_DELTA_NET) return;
  const DeltaJob job = delta_job(fields);
  limit("a key size", job.key_size, most_delta_size);
  limit("a value size", job.value_size, most_delta_size);
  limit("a head count", 2 * job.key_heads + job.heads, UINT16_MAX);
  if (job.key_size % 4 == 0) return;
  throw Failure(SPW_UNSUPPORTED, "delta_net has a key size of " + std::to_string(job.key_size) +
                                     "; the GPU's kernels take multiples of 4");
}

uint64_t scratch_bytes(const Gpu& gpu, const spw_operation& operation) {
  const std::string_view name = operation.name;
  const Fields fields(operation);
  if (name == SPW_DELTA_NET) return delta_scratch_bytes(delta_job(fields));
  if (name == SPW_ATTENTION) return attention_scratch_bytes(gpu, attention_job(fields));
  if (name == SPW_LATENT_ATTENTION) return attention_scratch_bytes(gpu, latent_job(fields));
  if (name == SPW_INDEX) return index_scratch_bytes(index_job(fields));
  if (name == SPW_PROJECT_HEADS) return heads_scratch_bytes(gpu, heads_job(fields));
  if (name == SPW_EXPERTS) return experts_scratch_bytes(fields);
  return name == SPW_PROJECT ? projection_scratch_bytes(gpu, operation) : 0;
}

void launch_run(Launcher launcher, Blas& blas, const spw_run& run) {
  for (std::span rest(run.operations, run.operation_count); !rest.empty();) {
    size_t done = 1;
    if (std::string_view(rest.front().name) == SPW_PROJECT) {
      done = launch_projections(launcher, blas, rest, static_cast<char*>(run.scratch));
    } else {
      launch_single(launcher, rest.front(), run.scratch);
    }
    rest = rest.subspan(done);
  }
}

}  // namespace spw::cuda
