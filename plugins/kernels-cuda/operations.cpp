#include "operations.hpp"

#include <algorithm>
#include <array>

#include "attention.hpp"
#include "device/head_jobs.hpp"
#include "experts.hpp"
#include "fields.hpp"
#include "indexers.hpp"
#include "projection.hpp"
#include "spillway/operation_rules.hpp"
#include "spillway/operations.hpp"
#include "streams.hpp"
#include "wide_heads.hpp"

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

EmbedJob embed_job(const Fields& fields) {
  return {fields[SPW_EMBED_OUT], fields[SPW_EMBED_ROWS], fields.whole("type"),
          fields.rows(SPW_EMBED_OUT), fields.columns(SPW_EMBED_OUT)};
}

SelectJob scatter_job(const Fields& fields) {
  return {fields[SPW_SCATTER_OUT],     fields[SPW_SCATTER_IN],         fields[SPW_SCATTER_INDICES],
          fields.rows(SPW_SCATTER_IN), fields.columns(SPW_SCATTER_IN), true};
}

SelectJob select_job(const Fields& fields) {
  return {fields[SPW_SELECT_OUT], fields[SPW_SELECT_IN], fields[SPW_SELECT_INDICES],
          fields.rows(SPW_SELECT_OUT), fields.columns(SPW_SELECT_OUT)};
}

TopKJob top_k_job(const Fields& fields) {
  return {fields[SPW_TOP_K_VALUES],  fields[SPW_TOP_K_INDICES],    fields[SPW_TOP_K_IN],
          fields.rows(SPW_TOP_K_IN), fields.columns(SPW_TOP_K_IN), fields.columns(SPW_TOP_K_VALUES),
          fields.real("scale")};
}

template <PackKind Kind>
void launch_pack(Launcher& launcher, const Fields& fields, void* /*scratch*/) {
  launch(launcher, PackJob{Kind, packed_operand(launcher.gpu(), fields.operation(), SPW_PACK_OUT),
                           fields[SPW_PACK_IN], fields[SPW_PACK_FACTOR], fields.real("epsilon"),
                           fields.curve()});
}

void limit(const Fields& fields, const char* what, uint64_t value, uint64_t most) {
  if (value <= most) return;
  throw Failure(SPW_UNSUPPORTED, std::string(fields.operation().name) + " has " + what + " of " +
                                     std::to_string(value) + "; the GPU's kernels take up to " +
                                     std::to_string(most));
}

void check_limits(const Fields& fields, const AttentionJob& job) {
  limit(fields, "a head size", key_size(job), most_head_size);
  limit(fields, "a head count", job.heads, UINT16_MAX);
}

void check_limits(const Fields& fields, const IndexJob& job) {
  limit(fields, "a head size", job.head_size, most_head_size);
  limit(fields, "a head count", job.heads, UINT16_MAX);
}

void check_limits(const Fields& fields, const HeadsJob& job) {
  limit(fields, "a head size", std::max(job.rows, job.columns), HeadsJob::most_size);
  limit(fields, "a head count", job.heads, UINT16_MAX);
}

void check_limits(const Fields& fields, const DeltaJob& job) {
  limit(fields, "a key size", job.key_size, most_delta_size);
  limit(fields, "a value size", job.value_size, most_delta_size);
  limit(fields, "a head count", 2 * job.key_heads + job.heads, UINT16_MAX);
  if (job.key_size % 4 == 0) return;
  throw Failure(SPW_UNSUPPORTED, "delta_net has a key size of " + std::to_string(job.key_size) +
                                     "; the GPU's kernels take multiples of 4");
}

void check_compress(const Fields& fields) {
  limit(fields, "a head size", fields[SPW_COMPRESS_NORM].columns, most_head_size);
}

void check_experts(const Fields& fields) {
  const spw_operand& gate = fields[SPW_EXPERTS_GATE];
  limit(fields, "a width", std::max(gate.rows, gate.columns), most_expert_extent);
}

// What this kernel set does for the operations of one name.
struct Handler {
  std::string_view name;
  void (*launch)(Launcher&, const Fields&, void* scratch);
  uint64_t (*scratch_bytes)(const Gpu&, const Fields&) = nullptr;  // null for none
  void (*check)(const Fields&) = nullptr;
};

template <auto JobOf>
constexpr Handler without_scratch(std::string_view name, void (*check)(const Fields&) = nullptr) {
  return {name,
          [](Launcher& launcher, const Fields& fields, void* /*scratch*/) {
            launch(launcher, JobOf(fields));
          },
          nullptr, check};
}

template <auto JobOf>
constexpr Handler with_scratch(std::string_view name) {
  return {name,
          [](Launcher& launcher, const Fields& fields, void* scratch) {
            launch(launcher, JobOf(fields), scratch);
          },
          [](const Gpu& gpu, const Fields& fields) { return scratch_bytes(gpu, JobOf(fields)); },
          [](const Fields& fields) { check_limits(fields, JobOf(fields)); }};
}

// Projections share launches, so `launch_run` starts those itself.
constexpr std::array handlers{
    Handler{SPW_PROJECT, nullptr,
            [](const Gpu& gpu, const Fields& fields) {
              return projection_scratch_bytes(gpu, fields.operation());
            }},
    Handler{SPW_PACK, launch_pack<PackKind::plain>},
    Handler{SPW_RMS_NORM, launch_pack<PackKind::rms_norm>},
    Handler{SPW_GLU, launch_pack<PackKind::glu>},
    Handler{SPW_EXPERTS, launch_experts, experts_scratch_bytes, check_experts},
    without_scratch<compress_job>(SPW_COMPRESS, check_compress),
    without_scratch<route_job>(SPW_ROUTE),
    without_scratch<mix_job>(SPW_MIX),
    without_scratch<blend_job>(SPW_BLEND),
    without_scratch<embed_job>(SPW_EMBED),
    without_scratch<select_job>(SPW_SELECT),
    without_scratch<scatter_job>(SPW_SCATTER),
    without_scratch<top_k_job>(SPW_TOP_K),
    without_scratch<read_streams_job>(SPW_READ_STREAMS),
    without_scratch<write_streams_job>(SPW_WRITE_STREAMS),
    without_scratch<match_streams_job>(SPW_MATCH_STREAMS),
    without_scratch<convolve_job>(SPW_CONVOLVE),
    with_scratch<attention_job>(SPW_ATTENTION),
    with_scratch<latent_job>(SPW_LATENT_ATTENTION),
    with_scratch<compressed_job>(SPW_COMPRESSED_ATTENTION),
    with_scratch<index_job>(SPW_INDEX),
    with_scratch<index_blocks_job>(SPW_INDEX_BLOCKS),
    with_scratch<index_entries_job>(SPW_INDEX_ENTRIES),
    with_scratch<heads_job>(SPW_PROJECT_HEADS),
    with_scratch<delta_job>(SPW_DELTA_NET)};

// The SDK's rules may know a name that is not here.
const Handler* find_handler(std::string_view name) {
  const auto* found = std::ranges::find(handlers, name, &Handler::name);
  return found != handlers.end() ? found : nullptr;
}

const Handler& handler_of(std::string_view name) {
  if (const Handler* handler = find_handler(name)) return *handler;
  throw Failure(SPW_UNSUPPORTED, "the GPU's kernels lack " + std::string(name));
}

}  // namespace

void check_supported(const spw_operation& operation) {
  check_operation(operation, Formats::mask);
  const Handler& handler = handler_of(operation.name);
  const Fields fields(operation);
  limit(fields, "a context", fields.whole("slot_bound"), 1 << slot_bits);
  for (size_t i = 0; i < operation.operand_count; ++i) {
    const bool states = (handler.name == SPW_DELTA_NET && i == SPW_DELTA_STATES) ||
                        (handler.name == SPW_CONVOLVE && i == SPW_CONVOLVE_STATES);
    if (!states) limit(fields, "a width", fields[i].columns, most_extent);
  }
  limit(fields, "a height", fields[0].rows, most_extent);
  if (handler.check != nullptr) handler.check(fields);
}

uint64_t scratch_bytes(const Gpu& gpu, const spw_operation& operation) {
  const Handler* handler = find_handler(operation.name);
  if (handler == nullptr || handler->scratch_bytes == nullptr) return 0;
  const Fields fields(operation);
  return std::max(handler->scratch_bytes(gpu, fields),
                  has_wide_heads(fields) ? wide_heads_scratch_bytes(gpu, fields) : 0);
}

void launch_run(Launcher launcher, Blas& blas, const spw_run& run) {
  for (std::span rest(run.operations, run.operation_count); !rest.empty();) {
    size_t done = 1;
    if (std::string_view(rest.front().name) == SPW_PROJECT) {
      done = launch_projections(launcher, blas, rest, static_cast<char*>(run.scratch));
    } else if (const Fields fields(rest.front()); has_wide_heads(fields)) {
      launch_wide_heads(launcher, blas, fields, static_cast<char*>(run.scratch));
    } else {
      handler_of(rest.front().name).launch(launcher, fields, run.scratch);
    }
    rest = rest.subspan(done);
  }
}

}  // namespace spw::cuda
