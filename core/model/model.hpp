// A model as the engine sees it: a table of tensors, and the steps of one pass through them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "spillway/operations.h"

namespace spillway {

// A matrix in a file, with dense rows. A vector has one row, and experts follow each other's rows.
struct Tensor {
  std::string name;
  int32_t type = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t row_bytes = 0;
  uint32_t shard = 0;
  uint64_t offset = 0;  // from the start of the shard

  uint64_t bytes() const { return rows * row_bytes; }
};

using TensorId = uint32_t;  // into Model::tensors
using VectorId = uint32_t;  // into Model::vectors

// The activations of a pass, each F32 with a row for each token. Only those up to `layer_inputs`
// outlive the block that writes them.
enum class Activation {
  residual,      // where there are streams, what a block reads of them
  streams,       // a residual of several (hyper-connections)
  selection,     // I32: the slots that an indexer chose
  candidates,    // I32: the blocks of entries that later indexers choose from
  received,      // a draft head's: the hidden state of the token before
  layer_inputs,  // made from the tokens, for layers to read
  query,         // of a DeltaNet: its queries, keys and values
  key,
  value,
  attended,
  gate,
  up,
  decay,
  strength,
  scores,  // a router's
  branch,  // a block's result, where more is done to it before it joins the residual
  side,    // and a second one
  normed,  // the streams, each normalised
  mixes,   // how a block reads and writes the streams
  low_rank,
  latent,
  absorbed,  // queries in the latent's space
  index_query,
  index_key,
  index_gates,
  index_weights,
  pool_values,
  pool_gates,
  own_selection,  // I32: as `selection`, for one block
  logits
};
inline constexpr size_t activation_count = static_cast<size_t>(Activation::logits) + 1;

struct Projection {
  TensorId weights = 0;
  Activation out = Activation::residual;
  std::optional<VectorId> bias;
  bool accumulate = false;
  uint64_t column = 0;            // where its part of `out` begins
  std::optional<VectorId> scale;  // of one element, which multiplies the weights
};

// How a step makes the input that its projections share.
struct Plain {
  Activation in;
};
struct RmsNorm {
  Activation in;
  VectorId factor;
  float epsilon;
};
struct Glu {
  Activation gate;
  std::optional<Activation> up{};
  int32_t curve = SPW_CURVE_SILU;
  uint64_t up_column = 0;  // where its part of `up` begins
  float limit = 0;
};
// SPW_PROJECT_HEADS: each head meets its own run of the matrix's rows.
struct Heads {
  Activation in;
  uint32_t count;
  uint32_t size;
};

struct Linear {
  using Input = std::variant<Plain, RmsNorm, Glu, Heads>;
  Input input;
  std::vector<Projection> projections;
};

// Names rows of a table by hashes of a token and those before it.
struct NgramHash {
  static constexpr uint32_t most_tokens = 8;
  struct Head {
    std::vector<uint64_t> multipliers;  // for the token, the one before it, and so on
    uint64_t first_row = 0;
    uint64_t rows = 0;
  };
  uint32_t longest = 0;  // of the heads' n-grams
  std::vector<Head> heads;
  int32_t boundary = 0;             // stands for the tokens before the first
  bool boundary_hides = false;      // and for those before itself
  std::vector<uint64_t> token_map;  // what each token is hashed as, unless that is its number
};

// Looks up each token's row, or a row for each head of the hash. A hashed table is far too large to
// load, and its rows are read as they are needed.
struct Embed {
  TensorId table = 0;
  Activation out = Activation::residual;
  std::optional<NgramHash> hash{};

  uint64_t rows_per_token() const { return hash ? hash->heads.size() : 1; }
};

// SPW_BLEND, on so many `columns` of each.
struct Blend {
  Activation out = Activation::residual;
  Activation in = Activation::residual;
  uint64_t columns = 0;
  uint64_t group = 0;
  std::optional<VectorId> factor;
  float epsilon = 0;
  std::optional<Activation> gate;
  std::optional<Activation> addend;
  float scale = 1;
  std::optional<VectorId> stored_scale;  // of one element, which multiplies `scale`
  float cap = 0;
  uint64_t out_column = 0;  // where they begin
  uint64_t in_column = 0;
};

// What the indexer of this or an earlier layer has chosen.
struct Selection {
  uint32_t layer = 0;
  uint32_t budget = 0;
  uint32_t pool = 1;
  uint32_t lists = 1;  // for a token: one, or one for each KV head
  Activation in = Activation::selection;

  uint64_t width() const { return uint64_t{budget} + pool - 1; }
};

// SPW_INDEX, from the four activations named for it to selection.
struct Indexer {
  Selection selection;
  uint32_t heads = 0;
  uint32_t head_size = 0;
  bool weighted = false;
  std::optional<VectorId> frequencies;
  bool rotary_halves = false;
  float rotary_gain = 1;
  std::optional<VectorId> query_norm;
  std::optional<VectorId> pool_norm;
  std::optional<VectorId> key_factor;
  std::optional<VectorId> key_bias;
  std::optional<VectorId> pool_bias;  // of the gates, where there are any
  float epsilon = 0;
};

// SPW_INDEX_BLOCKS, from index_query and index_key.
struct BlockIndexer {
  Selection selection;
  uint32_t block = 0;
  uint32_t local = 0;
  uint32_t head_size = 0;
  VectorId frequencies = 0;
  bool rotary_halves = false;
  float rotary_gain = 1;
  VectorId query_norm = 0;
  VectorId key_norm = 0;
  float epsilon = 0;
};

// SPW_COMPRESS.
struct Compressor {
  bool for_index = false;  // from index_key and index_gates, and not pool_values and pool_gates
  uint32_t size = 0;
  uint32_t pool = 0;
  bool overlaps = false;
  VectorId frequencies = 0;
  VectorId bias = 0;
  VectorId norm = 0;
  float epsilon = 0;
  bool gated = true;  // or the values stand in for the gates
  std::optional<Activation> out{};

  uint64_t width() const { return uint64_t{size} * (overlaps ? 2 : 1); }
};

// Blocks of entries, which that layer's indexer picks.
struct Candidates {
  uint32_t layer = 0;
  uint32_t count = 0;
  uint32_t size = 0;
};

// SPW_INDEX_ENTRIES, from index_query and index_weights. Its budget counts entries.
struct EntryIndexer {
  Selection selection;
  uint32_t pool = 0;
  uint32_t heads = 0;
  uint32_t head_size = 0;
  VectorId frequencies = 0;
  std::optional<uint32_t> keys_from{};  // an earlier layer
  std::optional<Candidates> candidates{};
};

// SPW_COMPRESSED_ATTENTION, from query and latent to attended.
struct CompressedAttention {
  uint32_t heads = 0;
  uint32_t head_size = 0;
  uint32_t window = 0;
  uint32_t pool = 0;  // 0 without entries
  VectorId frequencies = 0;
  VectorId norm = 0;
  VectorId sinks = 0;
  float epsilon = 0;
  std::optional<Selection> selection;
  std::optional<uint32_t> entries_from;  // an earlier layer
  bool raw_queries = false;
};

// SPW_LATENT_ATTENTION, from absorbed, query and latent to absorbed.
struct LatentAttention {
  uint32_t heads = 0;
  uint32_t query_size = 0;
  uint32_t latent_size = 0;
  uint32_t rotary_size = 0;
  float scale = 0;
  std::optional<VectorId> frequencies;
  float rotary_gain = 1;
  VectorId norm = 0;
  float epsilon = 0;
  std::optional<Selection> selection;
};

// SPW_ATTENTION, from query, key and value to attended.
struct Attention {
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  float scale = 0;
  VectorId frequencies = 0;    // radians per position, for each rotary pair
  bool rotary_halves = false;  // pairs are (i, i + pairs) rather than neighbours
  std::optional<VectorId> query_norm;
  std::optional<VectorId> key_norm;
  float epsilon = 0;
  float rotary_gain = 1;
  uint32_t window = 0;  // how many tokens each sees, itself included; 0 for all
  std::optional<VectorId> sinks;
  bool gated = false;
  std::optional<uint32_t> borrows_from;  // an earlier layer, whose keys and values it reads
  std::optional<Selection> selection;
  uint32_t smaller_values = 0;  // their size, unless it is the keys'
  float query_growth = 0;
  uint32_t growth_period = 0;

  uint64_t value_size() const { return smaller_values > 0 ? smaller_values : head_size; }
};

// SPW_DELTA_NET, from query, gate, decay and strength to attended.
struct DeltaNet {
  uint32_t heads = 0;
  uint32_t key_heads = 0;
  uint32_t key_size = 0;
  uint32_t value_size = 0;
  uint32_t tap_count = 0;
  bool tiled_heads = false;
  VectorId taps = 0;
  VectorId rates = 0;
  VectorId decay_bias = 0;
  VectorId norm = 0;
  float epsilon = 0;
  float key_epsilon = 0;
  bool decays_by_row = false;
  float decay_floor = 0;
  bool sigmoid_gate = false;

  uint64_t channels() const {
    return uint64_t{2} * key_heads * key_size + uint64_t{heads} * value_size;
  }
  uint64_t decays() const { return uint64_t{heads} * (decays_by_row ? key_size : 1); }
};

// Columns of an activation. The same columns of `bias` and an element of `scales` go with them.
struct StreamGates {
  Activation in = Activation::mixes;
  uint64_t first = 0;
  uint64_t count = 0;
  std::optional<VectorId> bias{};
  std::optional<VectorId> scales{};
  uint32_t scale = 0;
};

// SPW_READ_STREAMS, to the residual.
struct ReadStreams {
  Activation in = Activation::streams;
  std::optional<StreamGates> gates{};
  float epsilon = 0;
};

// SPW_WRITE_STREAMS.
struct WriteStreams {
  Activation in = Activation::branch;
  std::optional<StreamGates> gates{};
  std::optional<StreamGates> mixes{};
  float epsilon = 0;
  uint32_t iterations = 0;
};

// SPW_MATCH_STREAMS, from key, normed and value to key.
struct MatchStreams {};

// SPW_CONVOLVE, from normed to the streams.
struct Convolution {
  VectorId taps = 0;
  uint32_t tap_count = 0;
  uint32_t dilation = 1;
};

// One matrix of every expert. Each has an equal run of the tensor's rows, and this is part of it.
// Or each has a whole tensor, and those follow each other in Model::tensors from `weights` on.
struct ExpertMatrix {
  TensorId weights = 0;
  uint64_t first_row = 0;  // within the run
  uint64_t rows = 0;
  std::optional<VectorId> bias;  // [experts, rows]
  bool tensor_each = false;
  std::optional<VectorId> scale;  // [experts], which multiplies their weights
};

// SPW_ROUTE, SPW_EXPERTS and SPW_MIX.
struct Experts {
  uint32_t count = 0;
  uint32_t chosen = 0;
  Linear router;  // from the residual to the scores
  bool sigmoid = false;
  bool normalize = true;
  float scale = 1;
  std::optional<VectorId> choice_bias;
  std::optional<VectorId> factors;
  uint32_t groups = 0;
  uint32_t groups_used = 0;
  bool root_softplus = false;
  std::optional<VectorId> choices_by_token;  // [vocabulary, chosen]

  Linear::Input input;                   // the residual, plain or normalised
  std::array<ExpertMatrix, 3> matrices;  // gate, up and down
  int32_t curve = SPW_CURVE_SILU;
  float limit = 0;
  Activation out = Activation::residual;  // added to if the residual, and otherwise replaced
};

// Each kind has a file in pass/steps.
using Step = std::variant<Linear, Attention, Embed, Blend, DeltaNet, Experts, Indexer,
                          LatentAttention, ReadStreams, WriteStreams, MatchStreams, Convolution,
                          BlockIndexer, Compressor, EntryIndexer, CompressedAttention>;

// Steps that read the residual or the streams, and end by adding to them. A layer has one of each
// kind.
struct Block {
  enum class Kind { attention, feed_forward };
  Kind kind = Kind::attention;
  uint32_t layer = 0;
  std::vector<Step> steps;
};

struct Model {
  std::string name;
  std::string architecture;
  uint32_t layers = 0;
  uint32_t trained_context = 0;
  uint32_t streams = 0;  // where the residual has several

  std::vector<Tensor> tensors;
  // Norms, biases and rotary frequencies: small enough to be decoded at once and kept everywhere.
  std::vector<std::vector<float>> vectors;

  TensorId embedding = 0;      // [vocabulary, hidden]
  std::vector<Step> prologue;  // embeds the tokens; no other steps do
  std::vector<Block> blocks;
  std::vector<Step> epilogue;  // from the streams to the residual
  Linear output;               // from the residual to the logits
  float logit_cap = 0;         // as SPW_BLEND's

  // What a draft head goes on from: the last streams, or the residual with or without the output's
  // norm. A head has the same, for its next guess.
  enum class HiddenState { normed, residual, streams };
  HiddenState hidden_state = HiddenState::normed;
  bool is_head = false;

  uint64_t vocabulary() const { return tensors[embedding].rows; }
  uint64_t hidden() const { return tensors[embedding].columns; }
  uint64_t streams_width() const { return streams * hidden(); }
  uint64_t hidden_state_width() const {
    return hidden_state == HiddenState::streams ? streams_width() : hidden();
  }

  // Those of the prologue and the blocks, in order.
  template <class Visit>
  void for_each_step(const Visit& visit) const {
    for (const Step& step : prologue) visit(step);
    for (const Block& block : blocks) {
      for (const Step& step : block.steps) visit(step);
    }
  }
  // A block that reads the keys and values or the selection of a skipped one is skipped with it.
  void skip_borrowers(std::vector<bool>& skipped) const;
  void remove_blocks(std::vector<bool> skipped);
};

}  // namespace spillway
