// The operands and attributes that each operation allows.
#pragma once

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "spillway/compressed_operations.h"
#include "spillway/formats.hpp"
#include "spillway/operations.hpp"
#include "spillway/plugin.hpp"
#include "spillway/stream_operations.h"
#include "spillway/weight_types.hpp"

namespace spw {

class OperationRules {
 public:
  OperationRules(const spw_operation& operation, uint64_t weight_types)
      : operation_(operation), weight_types_(weight_types) {}

  void check() const {
    const std::string_view name = operation_.name;
    require(at(0).rows > 0 && at(0).columns > 0, "an empty output");
    if (name == SPW_EMBED) return embed();
    if (name == SPW_SELECT) return select();
    if (name == SPW_SCATTER) return scatter();
    if (name == SPW_TOP_K) return top_k();
    if (name == SPW_PACK || name == SPW_RMS_NORM || name == SPW_GLU) return pack(name);
    if (name == SPW_PROJECT) return project();
    if (name == SPW_BLEND) return blend();
    if (name == SPW_ROUTE) return route();
    if (name == SPW_EXPERTS) return experts();
    if (name == SPW_MIX) return mix();
    if (name == SPW_DELTA_NET) return delta_net();
    if (name == SPW_READ_STREAMS) return read_streams();
    if (name == SPW_WRITE_STREAMS) return write_streams();
    if (name == SPW_MATCH_STREAMS) return match_streams();
    if (name == SPW_CONVOLVE) return convolve();
    if (name == SPW_INDEX) return index();
    if (name == SPW_INDEX_BLOCKS) return index_blocks();
    if (name == SPW_COMPRESS) return compress();
    if (name == SPW_INDEX_ENTRIES) return index_entries();
    if (name == SPW_COMPRESSED_ATTENTION) return compressed_attention();
    if (name == SPW_LATENT_ATTENTION) return latent_attention();
    if (name == SPW_PROJECT_HEADS) return project_heads();
    require(name == SPW_ATTENTION, "an unknown name");
    attention();
  }

 private:
  const spw_operand& at(size_t index) const { return operand(operation_, index); }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    throw Failure(SPW_UNSUPPORTED, std::string(operation_.name) + " has " + std::string(otherwise));
  }

  void knows(size_t operands, std::initializer_list<std::string_view> attributes) const {
    for (size_t i = operands; i < operation_.operand_count; ++i) {
      require(at(i).type == SPW_TYPE_ABSENT, "an unknown operand");
    }
    for (const spw_attribute& entry :
         std::span(operation_.attributes, operation_.attribute_count)) {
      require(std::ranges::count(attributes, entry.name) > 0,
              std::string("the unknown attribute ") + entry.name);
    }
  }

  void is(size_t index, int32_t type, uint64_t rows, uint64_t columns) const {
    if (at(index).type == type && at(index).rows == rows && at(index).columns == columns) return;
    require(false, "the wrong type or shape for operand " + std::to_string(index));
  }

  bool has(size_t index) const { return at(index).type != SPW_TYPE_ABSENT; }

  void is_optional(size_t index, uint64_t rows, uint64_t columns) const {
    if (has(index)) is(index, SPW_TYPE_F32, rows, columns);
  }

  // The width of an operand that may have either.
  uint64_t one_of(size_t index, uint64_t columns, uint64_t otherwise) const {
    return at(index).columns == columns ? columns : otherwise;
  }

  uint64_t count(std::string_view name) const {
    const double value = attribute(operation_, name);
    require(value >= 0 && value <= INT32_MAX, "an attribute out of range");
    return static_cast<uint64_t>(value);
  }

  void has_curve() const {
    require(count("curve") <= SPW_CURVE_CLAMPED, "an unknown curve");
    require(attribute(operation_, "limit") >= 0, "a negative limit");
  }

  void has_exact_mask() const {
    const double low = attribute(operation_, "weight_types");
    require(low >= 0 && low < static_cast<double>(uint64_t{1} << low_weight_types) &&
                count("high_weight_types") >> (64 - low_weight_types) == 0,
            "a mask of weight types out of range");
  }

  void is_choice(uint64_t choices, uint64_t experts) const {
    require(choices > 0 && choices <= SPW_MOST_CHOICES && choices <= experts, "too many choices");
    require(experts <= SPW_MOST_EXPERTS, "too many experts");
  }

  void is_format(int32_t type, uint64_t columns) const {
    const uint64_t block = format_info(type).block_weights;
    require(block != 0, "an unknown weight type");
    if ((weight_types_ >> type & 1) == 0) {
      require(false, std::string(format_info(type).name) + " weights, which this kernel set lacks");
    }
    require(columns > 0 && columns % block == 0, "rows that are not whole blocks");
  }

  void has_taps(size_t index, uint64_t channels) const {
    require(at(index).columns >= 2 && at(index).columns <= 8, "fewer than 2 or more than 8 taps");
    is(index, SPW_TYPE_F32, channels, at(index).columns);
  }

  void has_segments(size_t index) const {
    is(index, SPW_TYPE_I32, std::max<uint64_t>(at(index).rows, 1), 8);
  }

  // A cache, and the positions, segments and tables that follow it.
  void has_pages(size_t cache, int32_t type) const {
    is(cache, type, at(cache).rows, SPW_PAGE_SLOTS);
    is(cache + 1, SPW_TYPE_I32, at(0).rows, 1);
    has_segments(cache + 2);
    is(cache + 3, SPW_TYPE_I32, at(cache + 3).rows, 1);
  }

  void may_select(size_t index) const {
    if (has(index)) is(index, SPW_TYPE_I32, at(0).rows, std::max<uint64_t>(at(index).columns, 1));
  }

  uint64_t even_size(uint64_t size) const {
    require(size > 0 && size % 2 == 0, "a head size that is not even and positive");
    return size;
  }

  // How many of that size the operand has.
  uint64_t has_heads(size_t index, uint64_t size) const {
    const uint64_t heads = std::max<uint64_t>(at(index).columns / size, 1);
    is(index, SPW_TYPE_F32, at(0).rows, heads * size);
    return heads;
  }

  void has_frequencies(size_t index, uint64_t size) const {
    is(index, SPW_TYPE_F32, 1, std::min(at(index).columns, size / 2));
  }

  uint64_t compressed_pool() const {
    const uint64_t pool = count("pool");
    require(std::has_single_bit(pool) && pool <= SPW_MOST_COMPRESSED,
            "a pool that is too large or not a power of two");
    return pool;
  }

  // And the tables that follow them.
  void has_entries(size_t index) const {
    is(index, SPW_TYPE_KV_F16, at(index).rows, SPW_PAGE_SLOTS);
    is(index + 1, SPW_TYPE_I32, at(index + 1).rows, 1);
  }

  void embed() const {
    knows(2, {"type"});
    is(SPW_EMBED_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_EMBED_ROWS, SPW_TYPE_ADDRESS, at(0).rows, 1);
    is_format(static_cast<int32_t>(attribute(operation_, "type")), at(0).columns);
  }

  void select() const {
    knows(3, {});
    is(SPW_SELECT_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_SELECT_IN, SPW_TYPE_F32, at(SPW_SELECT_IN).rows, at(0).columns);
    is(SPW_SELECT_INDICES, SPW_TYPE_I32, at(0).rows, 1);
  }

  void scatter() const {
    knows(3, {});
    require(at(SPW_SCATTER_IN).rows > 0, "an empty input");
    is(SPW_SCATTER_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_SCATTER_IN, SPW_TYPE_F32, at(SPW_SCATTER_IN).rows, at(0).columns);
    is(SPW_SCATTER_INDICES, SPW_TYPE_I32, at(SPW_SCATTER_IN).rows, 1);
  }

  void top_k() const {
    knows(3, {"scale"});
    const uint64_t columns = at(SPW_TOP_K_IN).columns;
    is(SPW_TOP_K_VALUES, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_TOP_K_INDICES, SPW_TYPE_I32, at(0).rows, at(0).columns);
    is(SPW_TOP_K_IN, SPW_TYPE_F32, at(0).rows, columns);
    require(at(0).columns <= std::min<uint64_t>(columns, SPW_MOST_TOP_K), "too large a k");
    require(attribute(operation_, "scale") > 0, "a scale that is not positive");
  }

  void pack(std::string_view name) const {
    knows(name == SPW_PACK ? 2 : 3,
          {"weight_types", "high_weight_types", "epsilon", "curve", "limit"});
    has_exact_mask();
    has_curve();
    is(SPW_PACK_OUT, SPW_TYPE_PACKED, at(0).rows, at(0).columns);
    is(SPW_PACK_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    if (name == SPW_PACK || (name == SPW_GLU && !has(SPW_PACK_FACTOR))) return;
    is(SPW_PACK_FACTOR, SPW_TYPE_F32, name == SPW_GLU ? at(0).rows : 1, at(0).columns);
  }

  void project() const {
    knows(4, {"weight_types", "high_weight_types", "accumulate", "scale"});
    has_exact_mask();
    const spw_operand& weights = at(SPW_PROJECT_WEIGHTS);
    is_format(weights.type, weights.columns);
    require((weight_types_in(operation_) >> weights.type & 1) != 0,
            "weights of a type that its input was not packed for");
    is(SPW_PROJECT_OUT, SPW_TYPE_F32, at(0).rows, weights.rows);
    is(SPW_PROJECT_IN, SPW_TYPE_PACKED, at(0).rows, weights.columns);
    is_optional(SPW_PROJECT_BIAS, 1, weights.rows);
  }

  void blend() const {
    knows(5, {"group", "epsilon", "scale", "cap"});
    const uint64_t group = count("group");
    require(group == 0 || at(0).columns % group == 0, "groups that do not divide a row");
    require(group > 0 || at(SPW_BLEND_FACTOR).type == SPW_TYPE_ABSENT, "a factor but no group");
    is(SPW_BLEND_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_BLEND_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is_optional(SPW_BLEND_FACTOR, 1, one_of(SPW_BLEND_FACTOR, at(0).columns, group));
    is_optional(SPW_BLEND_GATE, at(0).rows, 1);
    is_optional(SPW_BLEND_ADDEND, at(0).rows, at(0).columns);
  }

  void route() const {
    knows(SPW_ROUTE_TOKENS + 1, {"sigmoid", "root_softplus", "normalize", "scale", "groups",
                                 "groups_used", "group_best"});
    require(count("sigmoid") == 0 || count("root_softplus") == 0, "two ways to score");
    require(has(SPW_ROUTE_TABLE) == has(SPW_ROUTE_TOKENS), "a table or tokens alone");
    is_optional(SPW_ROUTE_TABLE, at(SPW_ROUTE_TABLE).rows, at(0).columns);
    if (has(SPW_ROUTE_TOKENS)) is(SPW_ROUTE_TOKENS, SPW_TYPE_I32, at(0).rows, 1);
    const uint64_t experts = at(SPW_ROUTE_SCORES).columns;
    is_choice(at(0).columns, experts);
    is(SPW_ROUTE_WEIGHTS, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_ROUTE_CHOICES, SPW_TYPE_I32, at(0).rows, at(0).columns);
    is(SPW_ROUTE_SCORES, SPW_TYPE_F32, at(0).rows, experts);
    is_optional(SPW_ROUTE_BIAS, 1, experts);
    is_optional(SPW_ROUTE_FACTORS, 1, experts);
    const uint64_t groups = count("groups");
    if (groups <= 1) return;
    require(experts % groups == 0, "groups that do not divide the experts");
    require(count("groups_used") <= groups &&
                count("groups_used") * (experts / groups) >= at(0).columns,
            "too few or too many groups to choose from");
    require(
        count("group_best") >= 1 && count("group_best") <= std::min<uint64_t>(2, experts / groups),
        "a group's worth that is not the sum of 1 or 2 of its experts");
  }

  void experts() const {
    knows(SPW_EXPERTS_DOWN_SCALE + 1, {"epsilon", "curve", "limit"});
    has_curve();
    const uint64_t tokens = at(SPW_EXPERTS_IN).rows;
    const uint64_t choices = at(SPW_EXPERTS_CHOICES).columns;
    const uint64_t experts = at(SPW_EXPERTS_TABLE).rows;
    const uint64_t hidden = at(0).columns;
    const uint64_t inner = at(SPW_EXPERTS_GATE).rows;
    is_choice(choices, experts);
    is(SPW_EXPERTS_OUT, SPW_TYPE_F32, tokens * choices, hidden);
    is(SPW_EXPERTS_IN, SPW_TYPE_F32, tokens, hidden);
    is_optional(SPW_EXPERTS_FACTOR, 1, hidden);
    is(SPW_EXPERTS_CHOICES, SPW_TYPE_I32, tokens, choices);
    is(SPW_EXPERTS_TABLE, SPW_TYPE_ADDRESS, experts, 3);
    for (size_t i = 0; i < 3; ++i) {
      const bool down = SPW_EXPERTS_GATE + i == SPW_EXPERTS_DOWN;
      const spw_operand& weights = at(SPW_EXPERTS_GATE + i);
      is_format(weights.type, weights.columns);
      is(SPW_EXPERTS_GATE + i, weights.type, down ? hidden : inner, down ? inner : hidden);
      is_optional(SPW_EXPERTS_GATE_BIAS + i, experts, weights.rows);
      is_optional(SPW_EXPERTS_GATE_SCALE + i, experts, 1);
    }
  }

  void mix() const {
    knows(3, {"accumulate"});
    const uint64_t choices = at(SPW_MIX_WEIGHTS).columns;
    is_choice(choices, choices);
    is(SPW_MIX_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_MIX_IN, SPW_TYPE_F32, at(0).rows * choices, at(0).columns);
    is(SPW_MIX_WEIGHTS, SPW_TYPE_F32, at(0).rows, choices);
  }

  void delta_net() const {
    knows(11, {"key_size", "value_size", "epsilon", "tiled_heads", "key_epsilon", "decay_floor",
               "sigmoid_gate"});
    const uint64_t tokens = at(0).rows;
    const uint64_t key_size = count("key_size");
    const uint64_t value_size = count("value_size");
    const uint64_t heads = at(SPW_DELTA_STRENGTH).columns;
    const uint64_t decays = one_of(SPW_DELTA_DECAY, heads * key_size, heads);
    const uint64_t channels = at(SPW_DELTA_MIXED).columns;
    const uint64_t taps = at(SPW_DELTA_TAPS).columns;
    const uint64_t keys = channels - std::min(channels, heads * value_size);
    require(key_size > 0 && keys > 0 && keys % (2 * key_size) == 0 &&
                heads % (keys / (2 * key_size)) == 0,
            "heads that do not divide");
    has_taps(SPW_DELTA_TAPS, channels);
    is(SPW_DELTA_OUT, SPW_TYPE_F32, tokens, heads * value_size);
    is(SPW_DELTA_MIXED, SPW_TYPE_F32, tokens, channels);
    is(SPW_DELTA_GATE, SPW_TYPE_F32, tokens, heads * value_size);
    is(SPW_DELTA_DECAY, SPW_TYPE_F32, tokens, decays);
    is(SPW_DELTA_STRENGTH, SPW_TYPE_F32, tokens, heads);
    is(SPW_DELTA_STATES, SPW_TYPE_F32, at(SPW_DELTA_STATES).rows,
       spw_decaying_state_floats(channels, taps, heads, key_size, value_size, decays));
    has_segments(SPW_DELTA_SEGMENTS);
    is(SPW_DELTA_RATES, SPW_TYPE_F32, 1, heads);
    is(SPW_DELTA_DECAY_BIAS, SPW_TYPE_F32, 1, decays);
    is(SPW_DELTA_NORM, SPW_TYPE_F32, 1, value_size);
  }

  void attention() const {
    knows(13, {"head_size", "kv_heads", "scale", "epsilon", "rotary_halves", "rotary_gain",
               "window", "gated", "slot_bound", "value_size", "query_growth", "growth_period",
               "head_selections"});
    const uint64_t size = even_size(count("head_size"));
    const uint64_t value_size = count("value_size") > 0 ? even_size(count("value_size")) : size;
    require(count("value_size") == 0 || (value_size < size && count("gated") == 0),
            "values of their own size that are gated, or no smaller than the keys");
    const uint64_t tokens = at(0).rows;
    const uint64_t kv_heads =
        count("kv_heads") > 0 ? count("kv_heads") : at(SPW_ATTENTION_KEY).columns / size;
    require(kv_heads > 0 && at(0).columns % (kv_heads * value_size) == 0,
            "heads that do not divide");
    count("window");
    require(attribute(operation_, "query_growth") == 0 || count("growth_period") > 0,
            "queries that grow without a period");
    const uint64_t heads = has_heads(SPW_ATTENTION_OUT, value_size);
    is(SPW_ATTENTION_QUERY, SPW_TYPE_F32, tokens, heads * size * (count("gated") > 0 ? 2 : 1));
    is_optional(SPW_ATTENTION_KEY, tokens, kv_heads * size);
    is_optional(SPW_ATTENTION_VALUE, tokens, kv_heads * value_size);
    require(at(SPW_ATTENTION_KEY).type == at(SPW_ATTENTION_VALUE).type, "a key or a value alone");
    is_optional(SPW_ATTENTION_SINKS, 1, heads);
    has_pages(SPW_ATTENTION_CACHE,
              at(SPW_ATTENTION_CACHE).type == SPW_TYPE_KV_Q8 ? SPW_TYPE_KV_Q8 : SPW_TYPE_KV_F16);
    has_frequencies(SPW_ATTENTION_FREQUENCIES, size);
    is_optional(SPW_ATTENTION_QUERY_NORM, 1, size);
    is_optional(SPW_ATTENTION_KEY_NORM, 1, size);
    may_select(SPW_ATTENTION_SELECTION);
    require(!has(SPW_ATTENTION_SELECTION) || count("window") == 0, "a selection and a window");
    require(count("head_selections") == 0 || at(SPW_ATTENTION_SELECTION).columns % kv_heads == 0,
            "a selection that its heads do not divide");
  }

  void index() const {
    knows(15, {"pool", "budget", "epsilon", "rotary_halves", "rotary_gain", "slot_bound"});
    const uint64_t tokens = at(0).rows;
    const uint64_t size = even_size(at(SPW_INDEX_KEY).columns);
    const uint64_t pool = count("pool");
    require(pool > 0 && pool <= SPW_MOST_POOLED, "too small or too large a pool");
    require(count("budget") > 0 && count("budget") % pool == 0, "a budget that is not whole pools");
    const uint64_t heads = has_heads(SPW_INDEX_QUERY, size);
    is(SPW_INDEX_OUT, SPW_TYPE_I32, tokens, count("budget") + pool - 1);
    is(SPW_INDEX_KEY, SPW_TYPE_F32, tokens, size);
    is_optional(SPW_INDEX_WEIGHTS, tokens, heads);
    has_pages(SPW_INDEX_CACHE, SPW_TYPE_KV_F16);
    is_optional(SPW_INDEX_FREQUENCIES, 1, std::min(at(SPW_INDEX_FREQUENCIES).columns, size / 2));
    for (size_t i = SPW_INDEX_QUERY_NORM; i <= SPW_INDEX_KEY_BIAS; ++i) is_optional(i, 1, size);
    is_optional(SPW_INDEX_GATES, tokens, size);
    is_optional(SPW_INDEX_POOL_BIAS, pool, size);
    require(has(SPW_INDEX_KEY_FACTOR) == has(SPW_INDEX_KEY_BIAS), "a factor or a bias alone");
    require(has(SPW_INDEX_GATES) == has(SPW_INDEX_POOL_BIAS), "gates or their bias alone");
    require(pool > 1 || !has(SPW_INDEX_GATES), "gates for pools of one token");
  }

  void index_blocks() const {
    knows(SPW_BLOCKS_KEY_NORM + 1,
          {"block", "blocks", "local", "epsilon", "rotary_halves", "rotary_gain", "slot_bound"});
    const uint64_t size = even_size(at(SPW_BLOCKS_KEY).columns);
    const uint64_t heads = has_heads(SPW_BLOCKS_QUERY, size);
    require(count("local") <= count("blocks"), "more local blocks than blocks");
    is(SPW_BLOCKS_OUT, SPW_TYPE_I32, at(0).rows, heads * count("blocks") * count("block"));
    is(SPW_BLOCKS_KEY, SPW_TYPE_F32, at(0).rows, size);
    has_pages(SPW_BLOCKS_CACHE, SPW_TYPE_KV_F16);
    has_frequencies(SPW_BLOCKS_FREQUENCIES, size);
    is(SPW_BLOCKS_QUERY_NORM, SPW_TYPE_F32, 1, size);
    is(SPW_BLOCKS_KEY_NORM, SPW_TYPE_F32, 1, size);
  }

  void compress() const {
    knows(SPW_COMPRESS_OUT + 1, {"pool", "epsilon"});
    const uint64_t size = even_size(at(SPW_COMPRESS_NORM).columns);
    const uint64_t width = one_of(SPW_COMPRESS_VALUES, 2 * size, size);
    is(SPW_COMPRESS_VALUES, SPW_TYPE_F32, at(0).rows, width);
    is(SPW_COMPRESS_GATES, SPW_TYPE_F32, at(0).rows, width);
    has_pages(SPW_COMPRESS_CACHE, SPW_TYPE_KV_F16);
    has_entries(SPW_COMPRESS_ENTRIES);
    has_frequencies(SPW_COMPRESS_FREQUENCIES, size);
    is(SPW_COMPRESS_BIAS, SPW_TYPE_F32, compressed_pool(), width);
    is(SPW_COMPRESS_NORM, SPW_TYPE_F32, 1, size);
    is_optional(SPW_COMPRESS_OUT, at(0).rows, size);
  }

  void index_entries() const {
    knows(SPW_ENTRIES_CANDIDATES + 1, {"pool", "slot_bound", "block", "picks"});
    compressed_pool();
    const uint64_t heads = has_heads(SPW_ENTRIES_WEIGHTS, 1);
    const uint64_t size = even_size(at(SPW_ENTRIES_QUERY).columns / heads);
    is(SPW_ENTRIES_OUT, SPW_TYPE_I32, at(0).rows, at(0).columns);
    is(SPW_ENTRIES_QUERY, SPW_TYPE_F32, at(0).rows, heads * size);
    has_pages(SPW_ENTRIES_CACHE, SPW_TYPE_KV_F16);
    has_frequencies(SPW_ENTRIES_FREQUENCIES, size);
    may_select(SPW_ENTRIES_CANDIDATES);
    require(!has(SPW_ENTRIES_CANDIDATES) ||
                (at(SPW_ENTRIES_CANDIDATES).columns - 1) * count("block") >= at(0).columns,
            "too few candidates");
  }

  void compressed_attention() const {
    knows(SPW_COMPRESSED_SELECTION + 1,
          {"window", "pool", "scale", "epsilon", "raw_queries", "slot_bound"});
    require(count("window") > 0, "no window");
    const uint64_t size = even_size(at(SPW_COMPRESSED_KEY).columns);
    const uint64_t heads = has_heads(SPW_COMPRESSED_OUT, size);
    is(SPW_COMPRESSED_QUERY, SPW_TYPE_F32, at(0).rows, heads * size);
    is(SPW_COMPRESSED_KEY, SPW_TYPE_F32, at(0).rows, size);
    has_pages(SPW_COMPRESSED_CACHE, SPW_TYPE_KV_F16);
    has_frequencies(SPW_COMPRESSED_FREQUENCIES, size);
    is(SPW_COMPRESSED_NORM, SPW_TYPE_F32, 1, size);
    is(SPW_COMPRESSED_SINKS, SPW_TYPE_F32, 1, heads);
    may_select(SPW_COMPRESSED_SELECTION);
    if (!has(SPW_COMPRESSED_ENTRIES)) {
      return require(!has(SPW_COMPRESSED_SELECTION), "a selection without entries");
    }
    compressed_pool();
    has_entries(SPW_COMPRESSED_ENTRIES);
  }

  void latent_attention() const {
    knows(11, {"scale", "epsilon", "rotary_gain", "slot_bound"});
    const uint64_t tokens = at(0).rows;
    const uint64_t latent = at(SPW_LATENT_NORM).columns;
    const uint64_t pairs = at(SPW_LATENT_FREQUENCIES).columns;
    require(latent > 0 && latent % 2 == 0, "a latent that is not even and positive");
    const uint64_t heads = std::max<uint64_t>(at(0).columns / latent, 1);
    is(SPW_LATENT_OUT, SPW_TYPE_F32, tokens, heads * latent);
    is(SPW_LATENT_ABSORBED, SPW_TYPE_F32, tokens, heads * latent);
    is(SPW_LATENT_QUERY, SPW_TYPE_F32, tokens,
       heads * std::max(at(SPW_LATENT_QUERY).columns / heads, 2 * pairs));
    is(SPW_LATENT_KEY, SPW_TYPE_F32, tokens, latent + 2 * pairs);
    has_pages(SPW_LATENT_CACHE, SPW_TYPE_KV_F16);
    is_optional(SPW_LATENT_FREQUENCIES, 1, pairs);
    is(SPW_LATENT_NORM, SPW_TYPE_F32, 1, latent);
    may_select(SPW_LATENT_SELECTION);
  }

  void project_heads() const {
    knows(3, {"heads"});
    const spw_operand& weights = at(SPW_HEADS_WEIGHTS);
    const uint64_t heads = count("heads");
    is_format(weights.type, weights.columns);
    require(heads > 0 && weights.rows % heads == 0, "heads that do not divide");
    is(SPW_HEADS_OUT, SPW_TYPE_F32, at(0).rows, weights.rows);
    is(SPW_HEADS_IN, SPW_TYPE_F32, at(0).rows,
       heads * std::max(at(SPW_HEADS_IN).columns / heads, weights.columns));
  }

  // How many there are in operand `wide`, each as wide as operand `narrow`.
  uint64_t streams(size_t wide, size_t narrow) const {
    const uint64_t columns = at(narrow).columns;
    const uint64_t found = columns > 0 ? at(wide).columns / columns : 0;
    require(found > 0 && found <= SPW_MOST_STREAMS, "too few or too many streams");
    is(narrow, SPW_TYPE_F32, at(0).rows, columns);
    is(wide, SPW_TYPE_F32, at(0).rows, found * columns);
    return found;
  }

  void read_streams() const {
    knows(4, {"scale", "epsilon"});
    const uint64_t found = streams(SPW_READ_IN, SPW_READ_OUT);
    is_optional(SPW_READ_GATES, at(0).rows, one_of(SPW_READ_GATES, at(SPW_READ_IN).columns, found));
    is_optional(SPW_READ_BIAS, 1, found);
  }

  void write_streams() const {
    knows(6, {"scale", "mix_scale", "epsilon", "iterations"});
    const uint64_t found = streams(SPW_WRITE_OUT, SPW_WRITE_IN);
    is_optional(SPW_WRITE_GATES, at(0).rows, found);
    is_optional(SPW_WRITE_BIAS, 1, found);
    is_optional(SPW_WRITE_MIXES, at(0).rows, found * found);
    is_optional(SPW_WRITE_MIX_BIAS, 1, found * found);
    require(!has(SPW_WRITE_MIXES) || (has(SPW_WRITE_GATES) && count("iterations") > 0),
            "mixes without gates or iterations");
  }

  void match_streams() const {
    knows(4, {});
    streams(SPW_MATCH_OUT, SPW_MATCH_VALUE);
    is(SPW_MATCH_KEY, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_MATCH_QUERY, SPW_TYPE_F32, at(0).rows, at(0).columns);
  }

  void convolve() const {
    knows(5, {"dilation"});
    require(count("dilation") >= 1 && count("dilation") <= 8, "a dilation below 1 or above 8");
    has_taps(SPW_CONVOLVE_TAPS, at(0).columns);
    is(SPW_CONVOLVE_OUT, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_CONVOLVE_IN, SPW_TYPE_F32, at(0).rows, at(0).columns);
    is(SPW_CONVOLVE_STATES, SPW_TYPE_F32, at(SPW_CONVOLVE_STATES).rows,
       spw_convolution_state_floats(at(0).columns, at(SPW_CONVOLVE_TAPS).columns,
                                    count("dilation")));
    has_segments(SPW_CONVOLVE_SEGMENTS);
  }

  const spw_operation& operation_;
  uint64_t weight_types_;
};

// Throws SPW_UNSUPPORTED. `weight_types` is the mask of the formats that the kernel set has.
inline void check_operation(const spw_operation& operation, uint64_t weight_types) {
  OperationRules(operation, weight_types).check();
}

}  // namespace spw
