#include "operations.hpp"

#include "projection.hpp"
#include "spillway/operation_rules.hpp"
#include "spillway/operations.hpp"

namespace spw::cuda {
namespace {

// Kernels count rows and columns in 32 bits, and a grid's second dimension has 16.
constexpr uint64_t most_extent = 1 << 22;

// An operation's operands and attributes as the types that jobs hold.
class Fields {
 public:
  explicit Fields(const spw_operation& operation) : operation_(operation) {}
  const spw_operand& operator[](size_t index) const { return operand(operation_, index); }
  int rows(size_t index) const { return static_cast<int>((*this)[index].rows); }
  int columns(size_t index) const { return static_cast<int>((*this)[index].columns); }
  const float* vector(size_t index) const { return Rows<const float>((*this)[index])[0]; }
  int whole(const char* name) const { return static_cast<int>(attribute(operation_, name)); }
  float real(const char* name) const { return static_cast<float>(attribute(operation_, name)); }

 private:
  const spw_operation& operation_;
};

AttentionJob attention_job(const Fields& fields) {
  const int head_size = fields.whole("head_size");
  const int kv_heads = fields.columns(SPW_ATTENTION_KEY) / head_size;
  const spw_operand& cache = fields[SPW_ATTENTION_CACHE];
  return {.out = fields[SPW_ATTENTION_OUT],
          .query = fields[SPW_ATTENTION_QUERY],
          .key = fields[SPW_ATTENTION_KEY],
          .value = fields[SPW_ATTENTION_VALUE],
          .pages = cache,
          .positions = fields[SPW_ATTENTION_POSITIONS],
          .segments = fields[SPW_ATTENTION_SEGMENTS],
          .tables = static_cast<const int32_t*>(fields[SPW_ATTENTION_TABLES].data),
          .frequencies = fields.vector(SPW_ATTENTION_FREQUENCIES),
          .query_norm = fields.vector(SPW_ATTENTION_QUERY_NORM),
          .key_norm = fields.vector(SPW_ATTENTION_KEY_NORM),
          .tokens = fields.rows(SPW_ATTENTION_OUT),
          .segment_count = fields.rows(SPW_ATTENTION_SEGMENTS),
          .heads = fields.columns(SPW_ATTENTION_QUERY) / head_size,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .rotary_pairs = fields.columns(SPW_ATTENTION_FREQUENCIES),
          .slot_bytes = static_cast<int>(spw_kv_slot_bytes(cache.type, kv_heads, head_size)),
          .slot_bound = fields.whole("slot_bound"),
          .scale = fields.real("scale"),
          .epsilon = fields.real("epsilon"),
          .rotary_halves = fields.whole("rotary_halves") != 0,
          .eight_bits = cache.type == SPW_TYPE_KV_Q8};
}

void launch_single(Launcher& launcher, const spw_operation& operation, void* scratch) {
  const std::string_view name = operation.name;
  const Fields fields(operation);
  if (name == SPW_ATTENTION) {
    launch(launcher, attention_job(fields), scratch);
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
                          : name == SPW_GLU ? PackKind::swiglu
                                               : PackKind::plain;
    launch(launcher, PackJob{kind, packed_operand(launcher.gpu(), operation, SPW_PACK_OUT),
                             fields[SPW_PACK_IN], fields[SPW_PACK_FACTOR], fields.real("epsilon")});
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
  limit("a head size", Fields(operation).whole("head_size"), most_head_size);
  for (const spw_operand& entry : std::span(operation.operands, operation.operand_count)) {
    limit("a width", entry.columns, most_extent);
  }
  limit("a height", operand(operation, 0).rows, most_extent);
}

uint64_t scratch_bytes(const Gpu& gpu, const spw_operation& operation) {
  const std::string_view name = operation.name;
  if (name == SPW_ATTENTION) return attention_scratch_bytes(gpu, attention_job(Fields(operation)));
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
