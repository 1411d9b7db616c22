#include "conformance/kernels_flaws.hpp"

#include <algorithm>

#include "spillway/sparse_operations.h"
#include "spillway/stream_operations.h"

namespace spillway::conformance {
namespace {

spw_operand sized(uint64_t rows, uint64_t columns) { return spw::floats(nullptr, rows, columns); }

spw_operand sample_weights(uint64_t rows, uint64_t columns) {
  return {nullptr, rows, columns, spw::format_info(SPW_TYPE_Q8_0).row_bytes(columns),
          SPW_TYPE_Q8_0};
}

// Puts a cache, with positions, segments, tables and their bound, before operand `at`.
spw::Operation with_pages(spw::Operation operation, int at, uint64_t slot_bytes) {
  const uint64_t tokens = operation.operands[0].rows;
  operation.operands.insert(
      operation.operands.begin() + at,
      {{nullptr, 1000, SPW_PAGE_SLOTS, SPW_PAGE_SLOTS * slot_bytes, SPW_TYPE_KV_F16},
       spw::integers(nullptr, tokens),
       spw::integers(nullptr, 1, 8),
       spw::integers(nullptr, 1000)});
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
        {"an 8-bit cache",
         [](spw::Operation& it) { it.operands[SPW_LATENT_CACHE].type = SPW_TYPE_KV_Q8; }}}},
      {"Selections",
       selected_attention_sample,
       {with_attribute("a window too", "window", 128),
        with_columns("an empty selection", SPW_ATTENTION_SELECTION, 0)}},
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
