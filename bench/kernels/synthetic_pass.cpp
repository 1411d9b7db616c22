#include "synthetic_pass.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/units.hpp"
#include "model/synth/random_weights.hpp"
#include "spillway/formats.hpp"

namespace spillway::bench {
namespace {

constexpr uint64_t tile_bytes = 32 * MiB;
constexpr uint64_t pool_bytes = 512 * MiB;
constexpr uint64_t vocabulary = 128256;
constexpr uint64_t most_caches = 8;
// A larger pass is a prompt, and needs the logits of its last token only.
constexpr uint64_t most_scored_tokens = 256;

// Copies `bytes` from `start` into what follows, up to `count` times in all.
void repeat(KernelSet& kernels, std::byte* start, uint64_t bytes, uint64_t count) {
  for (uint64_t done = 1; done < count; done *= 2) {
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, start + done * bytes, start,
                                              std::min(done, count - done) * bytes));
  }
  kernels.finish(SPW_QUEUE_COMPUTE);
}

void fill_randomly(KernelSet& kernels, std::byte* start, uint64_t bytes, int32_t type,
                   float deviation) {
  std::vector<std::byte> sample(std::min(bytes, 4096 * spw::format_info(type).block_bytes));
  fill_random_weights(type, deviation, bytes, sample);
  kernels.copy(SPW_QUEUE_COMPUTE,
               make_copy(SPW_COPY_TO_DEVICE, start, sample.data(), sample.size()));
  repeat(kernels, start, sample.size(), spw::divide_up(bytes, sample.size()));
}

}  // namespace

WeightPools::Pool::Pool(KernelSet& kernels, int32_t type) : region(kernels, GiB) {
  region.resize(pool_bytes + 2 * MiB);
  fill_randomly(kernels, region.data(), pool_bytes, type, 0.01F);
}

spw_operand WeightPools::take(int32_t type, uint64_t rows, uint64_t columns) {
  Pool& pool = pools_.try_emplace(type, kernels_, type).first->second;
  const spw::FormatInfo format = spw::format_info(type);
  const uint64_t stride = format.row_bytes(columns);
  if (pool.next + rows * stride > pool_bytes) pool.next = 0;
  const spw_operand tile{pool.region.data() + pool.next, rows, columns, stride, type};
  pool.next += spw::round_up(rows * stride, 256 * format.block_bytes);
  return tile;
}

std::byte* SyntheticPass::allocate(uint64_t bytes) {
  const uint64_t start = arena_.size();
  arena_.resize(start + spw::round_up(bytes, 16 * KiB));
  return arena_.data() + start;
}

template <class Element>
void* SyntheticPass::upload(const std::vector<Element>& values) {
  const uint64_t bytes = values.size() * sizeof(Element);
  void* device = allocate(bytes);
  kernels_.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_DEVICE, device, values.data(), bytes));
  kernels_.finish(SPW_QUEUE_COMPUTE);
  return device;
}

spw_operand SyntheticPass::matrix(uint64_t rows, uint64_t columns) {
  const uint64_t bytes = rows * columns * sizeof(float);
  std::byte* data = allocate(bytes);
  fill_randomly(kernels_, data, bytes, SPW_TYPE_F32, 1);
  return spw::floats(data, rows, columns);
}

void SyntheticPass::add_linear(const char* packer, const spw_operand& in, const spw_operand& factor,
                               const std::vector<Target>& targets) {
  const auto type_of = [&](const Target& target) {
    return target.type == SPW_TYPE_F32 || shape_.model.weight_type == SPW_TYPE_Q4_K
               ? target.type
               : shape_.model.weight_type;
  };
  uint64_t mask = 0;
  for (const Target& target : targets) mask |= uint64_t{1} << type_of(target);
  const spw_attribute types{"weight_types", static_cast<double>(mask)};
  const spw_operand packed{packed_, in.rows, in.columns, 0, SPW_TYPE_PACKED};
  operations_.push_back({packer, {packed, in}, {types}});
  if (factor.rows > 0) operations_.back().operands.push_back(factor);
  for (const Target& target : targets) {
    const uint64_t row_bytes = spw::format_info(type_of(target)).row_bytes(in.columns);
    const uint64_t tile_rows = tile_bytes / row_bytes / 256 * 256;
    for (uint64_t first = 0; first < target.out.columns; first += tile_rows) {
      spw_operand out = target.out;
      out.data = static_cast<float*>(out.data) + first;
      out.columns = std::min(tile_rows, out.columns - first);
      operations_.push_back({SPW_PROJECT,
                             {out, packed, pools_.take(type_of(target), out.columns, in.columns)},
                             {types, {"accumulate", target.accumulate ? 1.0 : 0.0}}});
    }
  }
}

// The router is timed, but random scores take the place of its own, so that the routing is even.
void SyntheticPass::add_experts(const spw_operand& residual, const spw_operand& norm) {
  const ModelShape& model = shape_.model;
  const uint64_t tokens = residual.rows;
  std::vector<float> scores(tokens * model.experts);
  fill_random_weights(SPW_TYPE_F32, 1, operations_.size(),
                      std::as_writable_bytes(std::span(scores)));
  const spw_operand weights = matrix(tokens, model.choices);
  const spw_operand choices =
      spw::integers(matrix(tokens, model.choices).data, tokens, model.choices);
  add_linear(SPW_RMS_NORM, residual, norm, {{SPW_TYPE_F32, matrix(tokens, model.experts)}});
  operations_.push_back({SPW_ROUTE,
                         {weights, choices, spw::floats(upload(scores), tokens, model.experts)},
                         {{"normalize", 1}, {"scale", 1}}});
  spw::Operation experts{SPW_EXPERTS, {expert_outs_, residual, norm, choices}};
  experts.operands.resize(SPW_EXPERTS_DOWN_BIAS + 1, spw::absent);
  for (uint64_t call = 0; call < shape_.calls; ++call) {
    std::vector<void*> table(3 * model.experts);
    for (uint64_t i = 0; i < table.size(); ++i) {
      if (i / 3 % shape_.calls != call) continue;
      spw_operand& taken = experts.operands[SPW_EXPERTS_GATE + i % 3];
      taken = i % 3 == 2 ? pools_.take(model.expert_type, model.hidden, model.feed_forward)
                         : pools_.take(model.expert_type, model.feed_forward, model.hidden);
      table[i] = std::exchange(taken.data, nullptr);
      if (i < 3 && model.expert_biases) {
        experts.operands[SPW_EXPERTS_GATE_BIAS + i] = matrix(model.experts, taken.rows);
      }
    }
    experts.operands[SPW_EXPERTS_TABLE] = {upload(table), model.experts, 3, 24, SPW_TYPE_ADDRESS};
    operations_.push_back(experts);
  }
  operations_.push_back({SPW_MIX, {residual, expert_outs_, weights}, {{"accumulate", 1}}});
}

// Without its cache.
spw::Operation SyntheticPass::attention(uint64_t tokens, uint64_t context, uint64_t sequences) {
  const uint64_t pages_each = spw::divide_up(context + tokens, SPW_PAGE_SLOTS);
  std::vector<int32_t> pages(sequences * pages_each);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<int32_t> positions;
  std::vector<spw_segment> segments;
  for (uint64_t sequence = 0; sequence < sequences; ++sequence) {
    segments.push_back({static_cast<int32_t>(positions.size()), static_cast<int32_t>(tokens),
                        static_cast<int32_t>(context), static_cast<int32_t>(sequence * pages_each),
                        INT32_MAX});
    for (uint64_t i = 0; i < tokens; ++i) positions.push_back(static_cast<int32_t>(context + i));
  }
  const uint64_t rows = positions.size();
  const uint64_t size = shape_.model.head_size;
  return {SPW_ATTENTION,
          {matrix(rows, shape_.model.heads * size), matrix(rows, shape_.model.heads * size),
           matrix(rows, shape_.model.kv_heads * size), matrix(rows, shape_.model.kv_heads * size),
           spw::absent, spw::integers(upload(positions), rows),
           spw::integers(upload(segments), sequences, 8),
           spw::integers(upload(pages), pages.size()), matrix(1, size / 2)},
          {{"head_size", static_cast<double>(size)},
           {"scale", 0.1},
           {"slot_bound", static_cast<double>(spw::round_up(context + tokens, 256))}}};
}

// Slots are opaque, so the kernel set fills one page and the others are copies of it.
std::vector<spw_operand> SyntheticPass::filled_caches(uint64_t pages) {
  const uint64_t stride =
      SPW_PAGE_SLOTS *
      spw_kv_slot_bytes(shape_.cache_type, shape_.model.kv_heads, shape_.model.head_size);
  std::byte* start = allocate(most_caches * pages * stride);
  std::vector<spw_operand> caches;
  for (uint64_t i = 0; i < most_caches; ++i) {
    caches.push_back(
        {start + i * stride, pages, SPW_PAGE_SLOTS, most_caches * stride, shape_.cache_type});
  }
  spw::Operation fill = attention(SPW_PAGE_SLOTS, 0, 1);
  fill.operands[SPW_ATTENTION_CACHE] = caches.front();
  const spw_operation view = fill.view();
  const uint64_t bytes = kernels_.scratch_bytes(view);
  kernels_.run({&view, 1}, {allocate(bytes), bytes});
  repeat(kernels_, start, stride, most_caches * pages);
  return caches;
}

SyntheticPass::SyntheticPass(KernelSet& kernels, WeightPools& pools, const PassShape& shape)
    : kernels_(kernels), pools_(pools), shape_(shape), arena_(kernels, 256 * GiB) {
  const ModelShape& model = shape.model;
  const uint64_t tokens = shape.tokens * shape.sequences;
  const uint64_t types = uint64_t{1} << model.weight_type | 1 << SPW_TYPE_Q6_K | 1 << SPW_TYPE_F32;
  packed_ = allocate(kernels.packed_bytes(
      tokens, std::max(model.feed_forward, model.heads * model.head_size), types));
  spw::Operation attend = attention(shape.tokens, shape.context, shape.sequences);
  std::vector<spw_operand>& heads = attend.operands;
  const std::vector<spw_operand> caches = filled_caches(heads[SPW_ATTENTION_TABLES].rows);
  spw_operand residual = matrix(tokens, model.hidden);
  const spw_operand norm = matrix(1, model.hidden);
  const spw_operand gate = matrix(tokens, model.feed_forward);
  const spw_operand up = matrix(tokens, model.feed_forward);
  if (model.experts > 0) expert_outs_ = matrix(tokens * model.choices, model.hidden);
  for (uint64_t layer = 0, eighth = model.layers / 8; layer < model.layers; ++layer) {
    const bool finer = layer < eighth || layer >= 7 * eighth || (layer - eighth) % 3 == 2;
    const int32_t varying = finer ? SPW_TYPE_Q6_K : SPW_TYPE_Q4_K;
    add_linear(SPW_RMS_NORM, residual, norm,
               {{SPW_TYPE_Q4_K, heads[SPW_ATTENTION_QUERY]},
                {SPW_TYPE_Q4_K, heads[SPW_ATTENTION_KEY]},
                {varying, heads[SPW_ATTENTION_VALUE]}});
    heads[SPW_ATTENTION_CACHE] = caches[layer % caches.size()];
    operations_.push_back(attend);
    add_linear(SPW_PACK, heads[SPW_ATTENTION_OUT], spw::absent, {{SPW_TYPE_Q4_K, residual, true}});
    if (model.experts > 0) {
      add_experts(residual, norm);
      continue;
    }
    add_linear(SPW_RMS_NORM, residual, norm, {{SPW_TYPE_Q4_K, gate}, {SPW_TYPE_Q4_K, up}});
    add_linear(SPW_GLU, gate, up, {{varying, residual, true}});
  }
  if (tokens > most_scored_tokens) residual.rows = 1;
  const spw_operand logits = matrix(residual.rows, vocabulary);
  add_linear(SPW_RMS_NORM, residual, norm, {{SPW_TYPE_Q6_K, logits}});
  constexpr uint64_t k = 32;
  operations_.push_back(
      {SPW_TOP_K,
       {matrix(logits.rows, k), spw::integers(matrix(logits.rows, k).data, logits.rows, k), logits},
       {{"scale", 1}}});

  uint64_t bytes = 0;
  for (const spw::Operation& operation : operations_) {
    kernels.check(operation.view());
    bytes = std::max(bytes, kernels.scratch_bytes(operation.view()));
  }
  scratch_ = {allocate(bytes), bytes};
}

}  // namespace spillway::bench
