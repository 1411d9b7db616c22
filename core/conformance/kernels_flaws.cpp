#include "conformance/kernels_flaws.hpp"

#include <algorithm>

#include "spillway/compressed_operations.h"
#include "spillway/stream_operations.h"

namespace spillway::conformance {
namespace {

spw_operand sized(uint64_t rows, uint64_t columns) { return spw::floats(nullptr, rows, columns); }

spw_operand sample_weights(uint64_t rows, uint64_t columns) {
  return {nullptr, rows, columns, spw::format_info(SPW_TYPE_Q8_0).row_bytes(columns),
          SPW_TYPE_Q8_0};
}

spw_operand sample_cache(uint64_t slot_bytes) {
  return {nullptr, 1000, SPW_PAGE_SLOTS, SPW_PAGE_SLOTS * slot_bytes, SPW_TYPE_KV_F16};
}

// Puts a cache, with positions, segments, tables and their bound, before operand `at`.
spw::Operation with_pages(spw::Operation operation, int at, uint64_t slot_bytes) {
  const uint64_t tokens = operation.operands[0].rows;
  operation.operands.insert(operation.operands.begin() + at,
                            {sample_cache(slot_bytes), spw::integers(nullptr, tokens),
                             spw::integers(nullptr, 1, 8), spw::integers(nullptr, 1000)});
  operation.attributes.push_back(
      {"slot_bound", static_cast<double>(spw::round_up(4 * tokens + 512, 256))});
  return operation;
}

Flaw with_attribute(std::string_view flaw, const char* name, double value) {
  return {flaw, [=](spw::Operation& operation) {
            std::erase_if(operation.attributes, [&](const spw_attribute& it) {
              return std::string_view(it.name) == name;
            });
            operation.attributes.push_back({name, value});
          }};
}

Flaw with_columns(std::string_view flaw, size_t operand, uint64_t columns) {
  return {flaw, [=](spw::Operation& operation) { operation.operands[operand].columns = columns; }};
}

Flaw without(std::string_view flaw, size_t operand) {
  return {flaw, [=](spw::Operation& operation) { operation.operands[operand] = spw::absent; }};
}

Flaw with_8_bits(std::string_view flaw, size_t cache) {
  return {flaw,
          [=](spw::Operation& operation) { operation.operands[cache].type = SPW_TYPE_KV_Q8; }};
}

spw::Operation read_streams_sample(uint64_t tokens, uint64_t width) {
  return {SPW_READ_STREAMS,
          {sized(tokens, width), sized(tokens, 4 * width), sized(tokens, 4), sized(1, 4)},
          {{"scale", 1}}};
}

spw::Operation write_streams_sample(uint64_t tokens, uint64_t width) {
  return {SPW_WRITE_STREAMS,
          {sized(tokens, 4 * width), sized(tokens, width), sized(tokens, 4), sized(1, 4),
           sized(tokens, 16), sized(1, 16)},
          {{"iterations", 20}}};
}

spw::Operation match_streams_sample(uint64_t tokens, uint64_t width) {
  const spw_operand streams = sized(tokens, 4 * width);
  return {SPW_MATCH_STREAMS, {streams, streams, streams, sized(tokens, width)}, {}};
}

spw::Operation convolve_sample(uint64_t tokens, uint64_t width) {
  return {SPW_CONVOLVE,
          {sized(tokens, width), sized(tokens, width),
           sized(4, spw_convolution_state_floats(width, 4, 3)), spw::integers(nullptr, 1, 8),
           sized(width, 4)},
          {{"dilation", 3}}};
}

spw::Operation index_sample(uint64_t tokens, uint64_t width) {
  const spw_operand key = sized(tokens, 128);
  const spw_operand norm = sized(1, 128);
  return with_pages(
      {SPW_INDEX,
       {spw::integers(nullptr, tokens, 259), sized(tokens, width), key, sized(tokens, width / 128),
        sized(1, 32), norm, norm, norm, norm, key, sized(4, 128)},
       {{"pool", 4}, {"budget", 256}}},
      SPW_INDEX_CACHE, spw_index_slot_bytes(128, 4, 1));
}

spw::Operation latent_attention_sample(uint64_t tokens, uint64_t width) {
  const uint64_t heads = width / 64;
  const spw_operand latents = sized(tokens, heads * 512);
  return with_pages({SPW_LATENT_ATTENTION,
                     {latents, latents, sized(tokens, heads * 192), sized(tokens, 576),
                      sized(1, 32), sized(1, 512), spw::integers(nullptr, tokens, 259)},
                     {{"scale", 0.125}}},
                    SPW_LATENT_CACHE, spw_cached_vector_bytes(576));
}

spw::Operation selected_attention_sample(uint64_t tokens, uint64_t width) {
  const spw_operand queries = sized(tokens, width);
  const spw_operand keys = sized(tokens, 128);
  const spw_operand norm = sized(1, 64);
  return with_pages({SPW_ATTENTION,
                     {queries, queries, keys, keys, sized(1, 32), norm, norm, sized(1, width / 64),
                      spw::integers(nullptr, tokens, 259)},
                     {{"head_size", 64}, {"scale", 0.125}}},
                    SPW_ATTENTION_CACHE, spw_kv_slot_bytes(SPW_TYPE_KV_F16, 2, 64));
}

spw::Operation head_selections_sample(uint64_t tokens, uint64_t width) {
  spw::Operation attention = selected_attention_sample(tokens, width);
  attention.operands[SPW_ATTENTION_SELECTION] = spw::integers(nullptr, tokens, 512);
  attention.attributes.push_back({"head_selections", 1});
  return attention;
}

spw::Operation growing_queries_sample(uint64_t tokens, uint64_t width) {
  spw::Operation attention = selected_attention_sample(tokens, width);
  attention.operands.pop_back();
  attention.attributes.insert(attention.attributes.end(),
                              {{"query_growth", 0.1}, {"growth_period", 16384}});
  return attention;
}

spw::Operation smaller_values_sample(uint64_t tokens, uint64_t width) {
  return with_pages({SPW_ATTENTION,
                     {sized(tokens, width), sized(tokens, width / 128 * 192), sized(tokens, 384),
                      sized(tokens, 256), sized(1, 32)},
                     {{"head_size", 192}, {"value_size", 128}, {"scale", 0.125}}},
                    SPW_ATTENTION_CACHE, spw_kv_slot_bytes(SPW_TYPE_KV_F16, 2, 160));
}

spw::Operation block_index_sample(uint64_t tokens, uint64_t width) {
  return with_pages({SPW_INDEX_BLOCKS,
                     {spw::integers(nullptr, tokens, width / 128 * 256), sized(tokens, width),
                      sized(tokens, 128), sized(1, 32), sized(1, 128), sized(1, 128)},
                     {{"block", 64}, {"blocks", 4}, {"local", 1}}},
                    SPW_BLOCKS_CACHE, spw_cached_vector_bytes(128));
}

spw::Operation compress_sample(uint64_t tokens, uint64_t /*width*/) {
  spw::Operation compress = with_pages(
      {SPW_COMPRESS,
       {sized(tokens, 256), sized(tokens, 256), sample_cache(spw_entry_slot_bytes(128, 4)),
        spw::integers(nullptr, 1000), sized(1, 32), sized(4, 256), sized(1, 128)},
       {{"pool", 4}}},
      SPW_COMPRESS_CACHE, 2 * spw_cached_vector_bytes(256));
  compress.attributes.pop_back();  // it takes no bound
  return compress;
}

Flaw with_pool_and_bias(std::string_view flaw, uint64_t pool) {
  return {flaw, [=](spw::Operation& compress) {
            compress.attributes[0].value = static_cast<double>(pool);
            compress.operands[SPW_COMPRESS_BIAS].rows = pool;
          }};
}

spw::Operation entry_index_sample(uint64_t tokens, uint64_t width) {
  return with_pages({SPW_INDEX_ENTRIES,
                     {spw::integers(nullptr, tokens, 64), sized(tokens, width),
                      sized(tokens, width / 128), sized(1, 32)},
                     {{"pool", 4}}},
                    SPW_ENTRIES_CACHE, spw_entry_slot_bytes(128, 4));
}

spw::Operation compressed_attention_sample(uint64_t tokens, uint64_t width) {
  const spw_operand heads = sized(tokens, 4 * width);
  return with_pages({SPW_COMPRESSED_ATTENTION,
                     {heads, heads, sized(tokens, 512), sample_cache(spw_entry_slot_bytes(512, 4)),
                      spw::integers(nullptr, 1000), sized(1, 32), sized(1, 512),
                      sized(1, heads.columns / 512), spw::integers(nullptr, tokens, 64)},
                     {{"window", 128}, {"pool", 4}, {"scale", 0.125}}},
                    SPW_COMPRESSED_CACHE, spw_cached_vector_bytes(512));
}

spw::Operation routing_table_sample(uint64_t tokens, uint64_t /*width*/) {
  return {SPW_ROUTE,
          {sized(tokens, 6), spw::integers(nullptr, tokens, 6), sized(tokens, 32), sized(1, 32),
           sized(1, 32), sized(1000, 6), spw::integers(nullptr, tokens)},
          {{"root_softplus", 1}}};
}

spw::Operation project_heads_sample(uint64_t tokens, uint64_t width) {
  const uint64_t heads = width / 64;
  return {
      SPW_PROJECT_HEADS,
      {sized(tokens, heads * 512), sized(tokens, heads * 192), sample_weights(heads * 512, 128)},
      {{"heads", static_cast<double>(heads)}}};
}

spw::Operation kda_sample(uint64_t tokens, uint64_t width) {
  const uint64_t heads = width / 128;
  const spw_operand in = sized(tokens, width);
  return {SPW_DELTA_NET,
          {in, sized(tokens, 3 * width), in, in, sized(tokens, heads),
           sized(4, spw_decaying_state_floats(3 * width, 4, heads, 128, 128, width)),
           spw::integers(nullptr, 1, 8), sized(3 * width, 4), sized(1, heads), sized(1, width),
           sized(1, 128)},
          {{"key_size", 128}, {"value_size", 128}, {"decay_floor", -5}, {"sigmoid_gate", 1}}};
}

spw::Operation grouped_route_sample(uint64_t tokens, uint64_t /*width*/) {
  return {SPW_ROUTE,
          {sized(tokens, 8), spw::integers(nullptr, tokens, 8), sized(tokens, 32)},
          {{"groups", 8}, {"groups_used", 4}, {"group_best", 2}}};
}

spw::Operation limited_glu_sample(uint64_t tokens, uint64_t width) {
  return {SPW_GLU,
          {{nullptr, tokens, width, 0, SPW_TYPE_PACKED}, sized(tokens, width)},
          {{"weight_types", 1 << SPW_TYPE_Q8_0}, {"limit", 10}}};
}

}  // namespace

std::vector<FlawedSample> newer_samples() {
  return {
      {"ReadStreams",
       read_streams_sample,
       {with_columns("5 gates for 4 streams", SPW_READ_GATES, 5),
        without("no streams", SPW_READ_IN),
        {"9 streams",
         [](spw::Operation& it) {
           it.operands = {sized(3, 8), sized(3, 72)};
         }}}},
      {"WriteStreams",
       write_streams_sample,
       {without("mixes but no gates", SPW_WRITE_GATES),
        with_attribute("mixes but no iterations", "iterations", 0),
        with_columns("4 mixes for 4 streams", SPW_WRITE_MIXES, 4)}},
      {"MatchStreams",
       match_streams_sample,
       {without("no value", SPW_MATCH_VALUE),
        with_columns("a query of one stream", SPW_MATCH_QUERY, 512)}},
      {"Convolutions",
       convolve_sample,
       {with_attribute("a dilation of 0", "dilation", 0),
        with_attribute("the states of another dilation", "dilation", 4),
        with_columns("9 taps", SPW_CONVOLVE_TAPS, 9)}},
      {"Indexes",
       index_sample,
       {with_attribute("pools of no token", "pool", 0),
        with_attribute("rows of another budget", "budget", 260),
        {"a budget that is not whole pools",
         [](spw::Operation& it) {
           it.attributes[1].value += 1;
           it.operands[SPW_INDEX_OUT].columns += 1;
         }},
        with_columns("65 rotary pairs in a head of 128", SPW_INDEX_FREQUENCIES, 65),
        without("a factor but no bias", SPW_INDEX_KEY_BIAS),
        without("gates but no bias", SPW_INDEX_POOL_BIAS)}},
      {"LatentAttention",
       latent_attention_sample,
       {without("no norm", SPW_LATENT_NORM),
        with_columns("a key without rotary columns", SPW_LATENT_KEY, 512),
        with_columns("query heads narrower than the rotation", SPW_LATENT_QUERY, 8 * 62),
        with_8_bits("an 8-bit cache", SPW_LATENT_CACHE)}},
      {"Selections",
       selected_attention_sample,
       {with_attribute("a window too", "window", 128),
        with_columns("an empty selection", SPW_ATTENTION_SELECTION, 0)}},
      {"HeadSelections",
       head_selections_sample,
       {with_columns("511 columns for 2 KV heads", SPW_ATTENTION_SELECTION, 511),
        with_attribute("a window too", "window", 128)}},
      {"GrowingQueries",
       growing_queries_sample,
       {with_attribute("no period", "growth_period", 0),
        with_attribute("a negative period", "growth_period", -1)}},
      {"SmallerValues",
       smaller_values_sample,
       {with_attribute("an odd size", "value_size", 127),
        with_attribute("values of the keys' size", "value_size", 0),
        with_columns("a value as wide as the key", SPW_ATTENTION_VALUE, 384),
        {"values larger than the keys",
         [](spw::Operation& it) {
           it.attributes[1].value = 256;
           it.operands[SPW_ATTENTION_OUT].columns *= 2;
           it.operands[SPW_ATTENTION_VALUE].columns *= 2;
         }},
        {"gates",
         [](spw::Operation& it) {
           it.attributes.push_back({"gated", 1});
           it.operands[SPW_ATTENTION_QUERY].columns *= 2;
         }}}},
      {"BlockIndexes",
       block_index_sample,
       {with_attribute("blocks of no token", "block", 0),
        with_attribute("rows of other blocks", "blocks", 5),
        with_attribute("5 of 4 blocks local", "local", 5),
        with_columns("65 rotary pairs in a head of 128", SPW_BLOCKS_FREQUENCIES, 65),
        without("no norm of queries", SPW_BLOCKS_QUERY_NORM),
        without("no norm of keys", SPW_BLOCKS_KEY_NORM),
        with_8_bits("an 8-bit cache", SPW_BLOCKS_CACHE)}},
      {"Compressions",
       compress_sample,
       {with_attribute("the bias of another pool", "pool", 8), with_pool_and_bias("pools of 3", 3),
        with_pool_and_bias("pools of 256", 256),
        with_columns("values of four times an entry", SPW_COMPRESS_NORM, 64),
        with_columns("gates without the overlap", SPW_COMPRESS_GATES, 128),
        with_columns("65 rotary pairs in an entry of 128", SPW_COMPRESS_FREQUENCIES, 65),
        without("no tables of entries", SPW_COMPRESS_ENTRY_TABLES),
        with_8_bits("8-bit entries", SPW_COMPRESS_ENTRIES)}},
      {"EntryIndexes",
       entry_index_sample,
       {with_attribute("pools of no token", "pool", 0), with_attribute("pools of 6", "pool", 6),
        with_columns("3 heads in 512 columns", SPW_ENTRIES_WEIGHTS, 3),
        without("no weights", SPW_ENTRIES_WEIGHTS),
        with_columns("65 rotary pairs in a head of 128", SPW_ENTRIES_FREQUENCIES, 65),
        with_8_bits("8-bit entries", SPW_ENTRIES_CACHE)},
       true},
      {"CompressedAttention",
       compressed_attention_sample,
       {with_attribute("no window", "window", 0), with_attribute("pools of 6", "pool", 6),
        without("a selection but no entries", SPW_COMPRESSED_ENTRIES),
        without("no tables of entries", SPW_COMPRESSED_ENTRY_TABLES),
        without("no sinks", SPW_COMPRESSED_SINKS), without("no norm", SPW_COMPRESSED_NORM),
        with_columns("an empty selection", SPW_COMPRESSED_SELECTION, 0),
        with_columns("257 rotary pairs in a head of 512", SPW_COMPRESSED_FREQUENCIES, 257),
        with_8_bits("an 8-bit cache", SPW_COMPRESSED_CACHE)}},
      {"RoutingTables",
       routing_table_sample,
       {with_attribute("sigmoids too", "sigmoid", 1),
        without("a table but no tokens", SPW_ROUTE_TOKENS),
        without("tokens but no table", SPW_ROUTE_TABLE),
        with_columns("rows of 5 for 6 choices", SPW_ROUTE_TABLE, 5)}},
      {"ProjectionsOfHeads",
       project_heads_sample,
       {with_attribute("no heads", "heads", 0), with_attribute("3 heads in 4096 rows", "heads", 3),
        with_columns("heads narrower than the weights", SPW_HEADS_IN, 8 * 96),
        with_columns("rows that are not whole blocks", SPW_HEADS_WEIGHTS, 100)}},
      {"Kda",
       kda_sample,
       {with_columns("a bias for each head", SPW_DELTA_DECAY_BIAS, 4),
        with_columns("states without room for the decays", SPW_DELTA_STATES,
                     spw_delta_state_floats(1536, 4, 4, 128, 128))}},
      {"GroupsOfExperts",
       grouped_route_sample,
       {with_attribute("32 experts in 5 groups", "groups", 5),
        with_attribute("8 choices from 4 experts", "groups_used", 1),
        with_attribute("9 of 8 groups", "groups_used", 9),
        with_attribute("the 3 best of a group", "group_best", 3)}},
      {"Limits", limited_glu_sample, {with_attribute("a negative limit", "limit", -1)}}};
}

}  // namespace spillway::conformance
