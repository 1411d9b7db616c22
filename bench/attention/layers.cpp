#include "layers.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/units.hpp"
#include "spillway/compressed_operations.h"
#include "spillway/stream_operations.h"

namespace spillway::bench {
namespace {

constexpr uint64_t most_layers = 32;
constexpr uint64_t all_layers_bytes = 512 * MiB;
constexpr uint64_t budget = 2048;
constexpr uint64_t indexed_pool = 4;  // whose entries overlap, and are chosen from

constexpr Layer sparse(Layer layer, uint64_t pool, bool gated = false) {
  layer.pool = pool;
  layer.gated = gated;
  return layer;
}

constexpr Layer rotary(Layer layer) {
  layer.rotary_pairs = 32;
  return layer;
}

constexpr Layer typed(Layer layer, int32_t type) {
  layer.type = type;
  return layer;
}

constexpr Layer known_layers[] = {
    {"llama-8b", SPW_ATTENTION, 32, 8, 128},
    {"gpt-oss", SPW_ATTENTION, 64, 8, 64, 0, true},
    {"gpt-oss-window", SPW_ATTENTION, 64, 8, 64, 128, true},
    {"gemma4", SPW_ATTENTION, 32, 4, 512},
    {"gemma4-window", SPW_ATTENTION, 32, 16, 256, 1024},
    {"gemma4-norm", SPW_BLEND, 1, 0, 5376},
    {"qwen35", SPW_ATTENTION, 16, 2, 256, 0, false, true},
    {"qwen35-delta32", SPW_DELTA_NET, 32, 16, 128},
    {"qwen35-delta64", SPW_DELTA_NET, 64, 16, 128},
    sparse({"qwen38", SPW_ATTENTION, 24, 2, 256}, 4, true),
    typed(sparse({"qwen38-q8", SPW_ATTENTION, 24, 2, 256}, 4, true), SPW_TYPE_KV_Q8),
    rotary(sparse({"qwen38-index", SPW_INDEX, 4, 1, 128}, 4)),
    {"qwen38-read", SPW_READ_STREAMS, 4, 0, 2560, 0, false, true},
    {"qwen38-write", SPW_WRITE_STREAMS, 4, 0, 2560},
    {"qwen38-match", SPW_MATCH_STREAMS, 4, 0, 2560},
    {"qwen38-convolve", SPW_CONVOLVE, 4, 0, 2560},
    sparse({"glm53", SPW_LATENT_ATTENTION, 64, 1, 512}, 4),
    sparse({"glm53-index4", SPW_INDEX, 32, 1, 128}, 4, true),
    sparse({"glm53-index16", SPW_INDEX, 32, 1, 128}, 16, true),
    typed({"glm53-absorb", SPW_PROJECT_HEADS, 64, 512, 256}, SPW_TYPE_Q8_0),
    typed({"glm53-values", SPW_PROJECT_HEADS, 64, 256, 512}, SPW_TYPE_Q8_0),
    {.name = "glm53-kda",
     .operation = SPW_DELTA_NET,
     .heads = 64,
     .kv_heads = 64,
     .head_size = 128,
     .row_decays = true},
    typed({"glm53-mixes", SPW_PROJECT, 1, 24, 16384}, SPW_TYPE_F32),
    typed({"glm53-mixes-q8", SPW_PROJECT, 1, 24, 16384}, SPW_TYPE_Q8_0),
    {"glm53-read", SPW_READ_STREAMS, 4, 0, 4096},
    {.name = "glm53-write",
     .operation = SPW_WRITE_STREAMS,
     .heads = 4,
     .head_size = 4096,
     .iterations = 20},
    rotary(sparse({"glm52", SPW_LATENT_ATTENTION, 64, 1, 512}, 1)),
    rotary(sparse({"glm52-index", SPW_INDEX, 32, 1, 128}, 1)),
    rotary({"deepseek3", SPW_LATENT_ATTENTION, 128, 1, 512}),
    typed({"deepseek3-absorb", SPW_PROJECT_HEADS, 128, 512, 128}, SPW_TYPE_Q8_0),
    typed({"deepseek3-values", SPW_PROJECT_HEADS, 128, 128, 512}, SPW_TYPE_Q8_0),
    rotary(sparse({"deepseek4-pool4", SPW_COMPRESSED_ATTENTION, 64, 1, 512, 128}, indexed_pool)),
    rotary(sparse({"deepseek4-pool128", SPW_COMPRESSED_ATTENTION, 64, 1, 512, 128}, 128)),
    rotary(sparse({"deepseek4-compress4", SPW_COMPRESS, 1, 1, 512}, indexed_pool)),
    rotary(sparse({"deepseek4-compress128", SPW_COMPRESS, 1, 1, 512}, 128)),
    rotary(sparse({"deepseek4-index", SPW_INDEX_ENTRIES, 64, 1, 128}, indexed_pool)),
    typed({"deepseek4-output", SPW_PROJECT_HEADS, 8, 1024, 4096}, SPW_TYPE_Q8_0),
    {.name = "minimax3",
     .operation = SPW_ATTENTION,
     .heads = 64,
     .kv_heads = 4,
     .head_size = 128,
     .pool = 128,
     .head_selections = true},
    rotary(sparse({"minimax3-index", SPW_INDEX_BLOCKS, 4, 1, 128}, 128)),
    {.name = "mimo2",
     .operation = SPW_ATTENTION,
     .heads = 64,
     .kv_heads = 4,
     .head_size = 192,
     .value_size = 128}};

double number(uint64_t value) { return static_cast<double>(value); }

class LayerMaker {
 public:
  LayerMaker(conformance::Rig& rig, const Layer& layer) : rig_(rig), layer_(layer) {}

  std::vector<spw::Operation> repeated(uint64_t tokens, uint64_t context) {
    const std::string_view name = layer_.operation;
    if (name == SPW_PROJECT || name == SPW_PROJECT_HEADS) return projections(tokens);
    if (name == SPW_DELTA_NET) {
      return with_own(SPW_DELTA_STATES, delta_net(tokens, 0), delta_net(4, -1));
    }
    if (name == SPW_CONVOLVE) {
      return with_own(SPW_CONVOLVE_STATES, convolve(tokens, 0), convolve(16, -1));
    }
    if (name == SPW_ATTENTION) {
      return with_own(SPW_ATTENTION_CACHE, attention(tokens, context),
                      attention(SPW_PAGE_SLOTS, 0));
    }
    if (name == SPW_LATENT_ATTENTION) {
      return with_own(SPW_LATENT_CACHE, latent(tokens, context), latent(SPW_PAGE_SLOTS, 0));
    }
    // Many different keys, since the time of a choice depends on how many scores are equal.
    const uint64_t filled = std::min(spw::round_up(context + tokens, SPW_PAGE_SLOTS), 2 * budget);
    if (name == SPW_INDEX) {
      return with_own(SPW_INDEX_CACHE, index(tokens, context), index(filled, 0));
    }
    if (name == SPW_INDEX_BLOCKS) {
      return with_own(SPW_BLOCKS_CACHE, index_blocks(tokens, context), index_blocks(filled, 0));
    }
    if (name == SPW_COMPRESS || name == SPW_INDEX_ENTRIES || name == SPW_COMPRESSED_ATTENTION) {
      return with_entries(tokens, context, filled);
    }
    std::vector operations(most_layers, name == SPW_BLEND ? blend(tokens) : streams(tokens));
    return operations;
  }

 private:
  // Slots and states are opaque, so `fill` writes some rows and the others are their copies.
  std::vector<spw::Operation> with_own(size_t kept, spw::Operation operation, spw::Operation fill,
                                       std::optional<size_t> kept_by_fill = {}) {
    spw_operand& filled = fill.operands[kept_by_fill.value_or(kept)];
    spw_operand& own = operation.operands[kept];
    const uint64_t bytes = own.rows * own.stride;
    const uint64_t count = std::clamp<uint64_t>(all_layers_bytes / bytes, 1, most_layers);
    own.data = filled.data = rig_.allocate(count * bytes);
    rig_.run({fill});
    repeat(own.data, filled.rows * own.stride, count * bytes);
    std::vector<spw::Operation> operations;
    for (uint64_t i = 0; i < count; ++i) {
      operations.push_back(operation);
      own.data = static_cast<std::byte*>(own.data) + bytes;
    }
    return operations;
  }

  // The layers have their own entries, and share the few slots that they read of the other cache.
  std::vector<spw::Operation> with_entries(uint64_t tokens, uint64_t context, uint64_t filled) {
    const auto own = [&](size_t entries, spw::Operation operation) {
      return with_own(entries, std::move(operation), compress(filled, 0), SPW_COMPRESS_ENTRIES);
    };
    const std::string_view name = layer_.operation;
    if (name == SPW_INDEX_ENTRIES) return own(SPW_ENTRIES_CACHE, index_entries(tokens, context));
    if (name == SPW_COMPRESS) return own(SPW_COMPRESS_ENTRIES, compress(tokens, context));
    return own(SPW_COMPRESSED_ENTRIES, compressed(tokens, context));
  }

  void repeat(void* start, uint64_t filled_bytes, uint64_t bytes) {
    for (uint64_t done = filled_bytes; done < bytes; done *= 2) {
      rig_.copy(SPW_COPY_WITHIN_DEVICE, static_cast<std::byte*>(start) + done, start,
                std::min(done, bytes - done));
    }
  }

  spw_operand matrix(uint64_t rows, uint64_t columns, float mean = 0) {
    if (columns == 0) return spw::absent;
    const spw_operand operand = rig_.matrix(rows, columns);
    const uint64_t drawn = std::min(rows, spw::divide_up(MiB, columns));
    rig_.write(operand.data, random_matrix(random_, drawn, columns, 0.3F, mean).values);
    repeat(operand.data, drawn * operand.stride, rows * operand.stride);
    return operand;
  }

  spw_operand integers(const std::vector<int32_t>& values, uint64_t columns = 1) {
    void* data = rig_.allocate(values.size() * sizeof(int32_t));
    rig_.write(data, values);
    return spw::integers(data, values.size() / columns, columns);
  }

  spw_operand counting(uint64_t first, uint64_t count) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), static_cast<int32_t>(first));
    return integers(values);
  }

  // Puts a cache, positions, segments and tables between the operation's operands and the `rest`.
  spw::Operation paged(spw::Operation operation, uint64_t slot_bytes, uint64_t context,
                       std::initializer_list<spw_operand> rest) {
    std::vector<spw_operand>& operands = operation.operands;
    const uint64_t tokens = operands[0].rows;
    const uint64_t pages = spw::divide_up(context + tokens, SPW_PAGE_SLOTS);
    operands.push_back({nullptr, pages, SPW_PAGE_SLOTS, SPW_PAGE_SLOTS * slot_bytes, layer_.type});
    operands.push_back(counting(context, tokens));
    operands.push_back(integers(
        {0, static_cast<int32_t>(tokens), static_cast<int32_t>(context), 0, INT32_MAX, 0, 0, 0},
        8));
    operands.push_back(counting(0, pages));
    operands.insert(operands.end(), rest);
    operation.attributes.push_back({"slot_bound", number(spw::round_up(context + tokens, 256))});
    return operation;
  }

  // Gives an operation from `paged` a cache of zeros, and entries and their tables at `entries`.
  spw::Operation beside_entries(spw::Operation operation, size_t cache, size_t entries) {
    std::vector<spw_operand>& operands = operation.operands;
    spw_operand& slots = operands[cache];
    operands[entries] = slots;
    operands[entries].stride = SPW_PAGE_SLOTS * spw_entry_slot_bytes(layer_.head_size, layer_.pool);
    operands[entries + 1] = counting(0, slots.rows);
    slots.data = rig_.allocate(slots.rows * slots.stride);
    rig_.write(slots.data, std::vector<uint8_t>(slots.rows * slots.stride));
    operation.attributes.push_back({"pool", number(layer_.pool)});
    return operation;
  }

  // Each list has other pools, drawn evenly from its token's whole path. Of entries it has their
  // numbers, and otherwise their slots.
  spw_operand selection(uint64_t tokens, uint64_t context) {
    const uint64_t pool = layer_.pool;
    if (pool == 0) return spw::absent;
    const uint64_t places = layer_.operation == SPW_COMPRESSED_ATTENTION ? 1 : pool;
    const uint64_t lists = layer_.head_selections ? layer_.kv_heads : 1;
    const uint64_t list_size = budget / pool * places + places - 1;
    std::vector<int32_t> slots;
    const auto add = [&](uint64_t first, uint64_t count) {
      for (uint64_t i = 0; i < count; ++i) slots.push_back(static_cast<int32_t>(first + i));
    };
    for (uint64_t list = 0; list < tokens * lists; ++list) {
      const uint64_t length = context + list / lists + 1;
      const uint64_t pools = length / pool;
      const uint64_t chosen = std::min(pools, budget / pool);
      for (uint64_t i = 0; i < chosen; ++i) {
        const uint64_t first = i * pools / chosen;
        add((first + random_.below((i + 1) * pools / chosen - first)) * places, places);
      }
      add(pools * pool, length % places);
      slots.resize((list + 1) * list_size, -1);
    }
    return integers(slots, lists * list_size);
  }

  spw::Operation attention(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    const uint64_t value_size = layer_.value_size > 0 ? layer_.value_size : size;
    return paged(
        {SPW_ATTENTION,
         {rig_.matrix(tokens, layer_.heads * value_size),
          matrix(tokens, layer_.heads * size * (layer_.gated ? 2 : 1)),
          matrix(tokens, layer_.kv_heads * size), matrix(tokens, layer_.kv_heads * value_size)},
         {{"head_size", number(size)},
          {"scale", 0.1},
          {"window", number(layer_.window)},
          {"gated", layer_.gated ? 1.0 : 0.0},
          {"value_size", number(layer_.value_size)},
          {"head_selections", layer_.head_selections ? 1.0 : 0.0}}},
        spw_kv_slot_bytes(layer_.type, layer_.kv_heads, (size + value_size) / 2), context,
        {matrix(1, size / 2), spw::absent, spw::absent, matrix(1, layer_.sinks ? layer_.heads : 0),
         selection(tokens, context)});
  }

  spw::Operation latent(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    const uint64_t key_size = size + 2 * layer_.rotary_pairs;
    return paged({SPW_LATENT_ATTENTION,
                  {rig_.matrix(tokens, layer_.heads * size), matrix(tokens, layer_.heads * size),
                   matrix(tokens, layer_.heads * 64), matrix(tokens, key_size)},
                  {{"scale", 0.1}, {"epsilon", 1e-6}}},
                 spw_cached_vector_bytes(key_size), context,
                 {matrix(1, layer_.rotary_pairs), matrix(1, size, 1), selection(tokens, context)});
  }

  spw::Operation index(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    const uint64_t gates = layer_.gated ? size : 0;
    return paged(
        {SPW_INDEX,
         {rig_.place(spw::integers(nullptr, tokens, budget + layer_.pool - 1)),
          matrix(tokens, layer_.heads * size), matrix(tokens, size), matrix(tokens, layer_.heads)},
         {{"pool", number(layer_.pool)}, {"budget", number(budget)}, {"epsilon", 1e-6}}},
        spw_index_slot_bytes(size, layer_.pool, layer_.gated ? 1 : 0), context,
        {matrix(1, layer_.rotary_pairs), spw::absent, spw::absent, matrix(1, size, 1),
         matrix(1, size), matrix(tokens, gates), matrix(layer_.pool, gates)});
  }

  spw::Operation index_blocks(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    return paged(
        {SPW_INDEX_BLOCKS,
         {rig_.place(spw::integers(nullptr, tokens, layer_.heads * budget)),
          matrix(tokens, layer_.heads * size), matrix(tokens, size)},
         {{"block", number(layer_.pool)}, {"blocks", number(budget / layer_.pool)}, {"local", 1}}},
        spw_cached_vector_bytes(size), context,
        {matrix(1, layer_.rotary_pairs), matrix(1, size, 1), matrix(1, size, 1)});
  }

  spw::Operation index_entries(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    return paged({SPW_INDEX_ENTRIES,
                  {rig_.place(spw::integers(nullptr, tokens, budget / layer_.pool)),
                   matrix(tokens, layer_.heads * size), matrix(tokens, layer_.heads)},
                  {{"pool", number(layer_.pool)}}},
                 spw_entry_slot_bytes(size, layer_.pool), context,
                 {matrix(1, layer_.rotary_pairs)});
  }

  spw::Operation compress(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    const uint64_t width = layer_.pool == indexed_pool ? 2 * size : size;
    spw::Operation operation =
        paged({SPW_COMPRESS, {matrix(tokens, width), matrix(tokens, width)}, {}},
              2 * spw_cached_vector_bytes(width), context,
              {spw::absent, spw::absent, matrix(1, layer_.rotary_pairs), matrix(layer_.pool, width),
               matrix(1, size, 1)});
    operation.attributes = {{"epsilon", 1e-6}};  // it takes no `slot_bound`
    return beside_entries(std::move(operation), SPW_COMPRESS_CACHE, SPW_COMPRESS_ENTRIES);
  }

  spw::Operation compressed(uint64_t tokens, uint64_t context) {
    const uint64_t size = layer_.head_size;
    return beside_entries(
        paged({SPW_COMPRESSED_ATTENTION,
               {rig_.matrix(tokens, layer_.heads * size), matrix(tokens, layer_.heads * size),
                matrix(tokens, size)},
               {{"window", number(layer_.window)}, {"scale", 0.04}, {"epsilon", 1e-6}}},
              spw_cached_vector_bytes(size), context,
              {spw::absent, spw::absent, matrix(1, layer_.rotary_pairs), matrix(1, size, 1),
               matrix(1, layer_.heads),
               layer_.pool == indexed_pool ? selection(tokens, context) : spw::absent}),
        SPW_COMPRESSED_CACHE, SPW_COMPRESSED_ENTRIES);
  }

  spw_operand settling(uint64_t tokens, int32_t source) {
    const auto count = static_cast<int32_t>(tokens);
    return integers({0, count, source, 0, 0, count, -1, 0}, 8);
  }

  spw::Operation delta_net(uint64_t tokens, int32_t source) {
    const uint64_t size = layer_.head_size;
    const uint64_t heads = layer_.heads;
    const uint64_t channels = (2 * layer_.kv_heads + heads) * size;
    const uint64_t decays = layer_.row_decays ? heads * size : heads;
    return {
        SPW_DELTA_NET,
        {rig_.matrix(tokens, heads * size), matrix(tokens, channels), matrix(tokens, heads * size),
         matrix(tokens, decays), matrix(tokens, heads),
         spw::floats(nullptr, 1, spw_decaying_state_floats(channels, 4, heads, size, size, decays)),
         settling(tokens, source), matrix(channels, 4), matrix(1, heads, -1), matrix(1, decays),
         matrix(1, size)},
        {{"key_size", number(size)}, {"value_size", number(size)}, {"epsilon", 1e-6}}};
  }

  spw::Operation convolve(uint64_t tokens, int32_t source) {
    const uint64_t channels = layer_.heads * layer_.head_size;
    return {SPW_CONVOLVE,
            {matrix(tokens, channels), matrix(tokens, channels),
             spw::floats(nullptr, 1, spw_convolution_state_floats(channels, 4, 3)),
             settling(tokens, source), matrix(channels, 4)},
            {{"dilation", 3}}};
  }

  spw::Operation blend(uint64_t tokens) {
    const uint64_t width = layer_.head_size;
    const spw_operand residual = matrix(tokens, width);
    return {SPW_BLEND,
            {residual, matrix(tokens, width), matrix(1, width), spw::absent, residual},
            {{"group", number(width)}, {"scale", 1}}};
  }

  spw::Operation streams(uint64_t tokens) {
    const spw_operand one = matrix(tokens, layer_.head_size);
    const spw_operand all = matrix(tokens, layer_.heads * layer_.head_size);
    if (layer_.operation == SPW_MATCH_STREAMS) {
      return {SPW_MATCH_STREAMS, {all, all, matrix(tokens, all.columns), one}};
    }
    const spw_operand gates = matrix(tokens, layer_.gated ? all.columns : layer_.heads);
    if (layer_.operation == SPW_READ_STREAMS)
      return {SPW_READ_STREAMS, {one, all, gates}, {{"scale", 1}}};
    return {SPW_WRITE_STREAMS,
            {all, one, gates, spw::absent,
             matrix(tokens, layer_.iterations > 0 ? layer_.heads * layer_.heads : 0)},
            {{"scale", 1}, {"mix_scale", 1}, {"iterations", number(layer_.iterations)}}};
  }

  std::vector<spw::Operation> projections(uint64_t tokens) {
    const uint64_t rows = layer_.heads * layer_.kv_heads;
    const uint64_t columns = layer_.head_size;
    const spw_operand out = rig_.matrix(tokens, rows);
    const spw_operand in = matrix(tokens, layer_.heads * columns);
    const conformance::Weights drawn =
        random_weights(random_, layer_.type, layer_.kv_heads, columns);
    std::vector<spw::Operation> operations;
    while (operations.size() < most_layers) {
      const spw_operand weights = rig_.weights(layer_.type, rows, columns);
      rig_.write(weights.data, drawn.bytes);
      repeat(weights.data, drawn.bytes.size(), rows * weights.stride);
      operations.push_back(
          {SPW_PROJECT_HEADS, {out, in, weights}, {{"heads", number(layer_.heads)}}});
    }
    if (layer_.operation == SPW_PROJECT) pack_inputs(operations);
    return operations;
  }

  // Makes plain projections of them. Each has an input other than its neighbours', or they would
  // share a launch.
  void pack_inputs(std::vector<spw::Operation>& operations) {
    const uint64_t mask = uint64_t{1} << layer_.type;
    const spw_attribute types{"weight_types", number(mask)};
    const spw_operand in = operations[0].operands[SPW_HEADS_IN];
    const spw_operand packed[] = {rig_.packed(in.rows, in.columns, mask),
                                  rig_.packed(in.rows, in.columns, mask)};
    for (const spw_operand& out : packed) rig_.run({{SPW_PACK, {out, in}, {types}}});
    for (size_t i = 0; i < operations.size(); ++i) {
      const std::vector<spw_operand>& own = operations[i].operands;
      operations[i] = {
          SPW_PROJECT, {own[SPW_HEADS_OUT], packed[i % 2], own[SPW_HEADS_WEIGHTS]}, {types}};
    }
  }

  conformance::Rig& rig_;
  Layer layer_;
  conformance::Random random_{1};
};

}  // namespace

std::span<const Layer> layers() { return known_layers; }

std::vector<spw::Operation> repeated_layer(conformance::Rig& rig, const Layer& layer,
                                           uint64_t tokens, uint64_t context) {
  return LayerMaker(rig, layer).repeated(tokens, context);
}

}  // namespace spillway::bench
