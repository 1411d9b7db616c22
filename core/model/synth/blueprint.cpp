#include "model/synth/blueprint.hpp"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "model/synth/header_draft.hpp"

namespace spillway {

namespace {

constexpr double most_skew = 4;

size_t index_of_choice(std::string_view what, const std::string& wanted,
                       const std::vector<std::string>& choices) {
  std::string listed;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (strcasecmp(choices[i].c_str(), wanted.c_str()) == 0) return i;
    listed += (i == 0 ? "" : ", ") + choices[i];
  }
  refuse("there is no {} \"{}\". Choose one of {}.", what, wanted, listed);
}

const SynthShape& shape_of(const SynthRequest& request) {
  return shape_table()[index_of_choice("shape", request.shape, synth_shapes())];
}

// Those that most architectures share. Their own may replace them.
void set_usual_keys(HeaderDraft& draft) {
  const SynthShape& shape = draft.shape();
  draft.set("block_count", shape.blocks());
  draft.set("context_length", shape.context);
  draft.set("embedding_length", shape.hidden);
  draft.set("attention.head_count", shape.heads);
  draft.set("attention.head_count_kv", shape.kv_heads);
  draft.set("attention.key_length", shape.head_size);
  draft.set("attention.value_length", shape.value_size != 0 ? shape.value_size : shape.head_size);
  const bool fine = std::ranges::any_of(
      std::array{"qwen", "deepseek", "minimax"},
      [&](const char* family) { return shape.architecture.starts_with(family); });
  draft.set("attention.layer_norm_rms_epsilon", fine ? 1e-6 : 1e-5);
  if (shape.rotary_base != 0) draft.set("rope.freq_base", shape.rotary_base);
  if (shape.rotated != 0) draft.set("rope.dimension_count", shape.rotated);
  if (shape.window != 0) draft.set("attention.sliding_window", shape.window);
  if (shape.draft_layers != 0) draft.set("nextn_predict_layers", shape.draft_layers);
  if (shape.yarn_scaling != 0) {
    draft.set("rope.scaling.type", std::string("yarn"));
    draft.set("rope.scaling.factor", static_cast<double>(shape.yarn_scaling));
    draft.set("rope.scaling.original_context_length", shape.context / shape.yarn_scaling);
  }
  if (shape.routing) {
    draft.set("expert_count", shape.routing->experts);
    draft.set("expert_used_count", shape.routing->chosen);
    draft.set("expert_feed_forward_length", shape.routing->width);
  }
  if (shape.indexer.heads != 0) {
    draft.set("attention.indexer.head_count", shape.indexer.heads);
    draft.set("attention.indexer.key_length", shape.indexer.size);
    draft.set("attention.indexer.top_k", shape.indexer.top_k);
  }
}

void draft_header(HeaderDraft draft) {
  const SynthShape& shape = draft.shape();
  set_usual_keys(draft);
  if (shape.scaling) draft.add_vector("rope_freqs.weight", shape.head_size / 2);
  draft.add_matrix("token_embd", shape.vocabulary, shape.hidden);
  if (shape.architecture == "qwen4exp") {
    draft_qwen4exp(draft);
  } else if (shape.architecture == "deepseek4") {
    draft_deepseek4(draft);
  } else if (shape.architecture.starts_with("minimax")) {
    draft_minimax(draft);
  } else if (shape.architecture == "mimo2") {
    draft_mimo2(draft);
  } else if (shape.latent.rank != 0) {
    draft_latent(draft);
  } else {
    draft_plain(draft);
  }
  if (!shape.tied) draft.add_matrix("output", shape.vocabulary, shape.hidden);
}

// SentencePiece with one token for each byte of text. No merge leads to the words that pad it.
void set_vocabulary_keys(Metadata& metadata, uint32_t size) {
  enum : int64_t { normal = 1, unknown = 2, control = 3, byte = 6 };
  Metadata::Texts tokens = {"<unk>", "<s>", "</s>"};
  Metadata::Integers kinds = {unknown, control, control};
  for (int value = 0; value < 256; ++value) tokens.push_back(fmt::format("<0x{:02X}>", value));
  kinds.resize(tokens.size(), byte);
  tokens.emplace_back("▁");
  while (tokens.size() < size) tokens.push_back(fmt::format("▁w{}", tokens.size()));
  kinds.resize(size, normal);

  metadata.set("tokenizer.ggml.model", std::string("llama"));
  metadata.set("tokenizer.ggml.tokens", std::move(tokens));
  metadata.set("tokenizer.ggml.token_type", std::move(kinds));
  metadata.set("tokenizer.ggml.scores", Metadata::Reals(size));
  metadata.set("tokenizer.ggml.unknown_token_id", 0);
  metadata.set("tokenizer.ggml.bos_token_id", 1);
  metadata.set("tokenizer.ggml.eos_token_id", synth_end_token);
  metadata.set("tokenizer.ggml.add_bos_token", true);
  metadata.set("tokenizer.ggml.add_space_prefix", false);
}

}  // namespace

std::vector<std::string> synth_shapes() {
  std::vector<std::string> names;
  names.reserve(shape_table().size());
  for (const SynthShape& shape : shape_table()) names.emplace_back(shape.name);
  return names;
}

std::vector<std::string> large_synth_shapes() {
  constexpr uint64_t least_feed_forward_weights = 20'000'000'000;
  std::vector<std::string> names;
  for (const SynthShape& shape : shape_table()) {
    const uint64_t width =
        shape.routing ? shape.routing->experts * shape.routing->width : shape.feed_forward;
    if (3 * width * shape.hidden * shape.layers >= least_feed_forward_weights) {
      names.emplace_back(shape.name);
    }
  }
  return names;
}

std::string synth_mix_of(const SynthRequest& request) {
  const std::vector<std::string> mixes = synth_mixes();
  const std::string wanted =
      request.mix.empty() ? std::string(shape_of(request).usual_mix) : request.mix;
  return mixes[index_of_choice("mix of types", wanted, mixes)];
}

Blueprint draw_blueprint(const SynthRequest& request) {
  SynthShape shape = shape_of(request);
  TypeMix mix(shape, synth_mix_of(request));
  if (request.layers > most_layers) {
    refuse("{} layers were asked for, and the limit is {}.", request.layers, most_layers);
  }
  if (!(request.skew >= 0 && request.skew <= most_skew)) {
    refuse("the skew is {}, but must be from 0 to {}.", request.skew, most_skew);
  }
  if (request.skew != 0 && !shape.routing) {
    refuse("{} has no routed experts, so there is no routing to skew.", shape.name);
  }
  if (request.layers != 0) shape.layers = request.layers;

  Blueprint blueprint;
  blueprint.metadata.set("general.name", fmt::format("{} {} (random)", shape.name, mix.name()));
  blueprint.metadata.set("general.description", std::string(synth_mark));
  blueprint.metadata.set("general.quantization_version", 2);
  blueprint.metadata.set("general.architecture", std::string(shape.architecture));
  set_vocabulary_keys(blueprint.metadata, shape.vocabulary);
  draft_header({shape, mix, blueprint});
  blueprint.output_name = shape.tied ? "token_embd.weight" : "output.weight";
  if (shape.routing) blueprint.experts = shape.routing->experts;
  if (shape.scaling) {
    blueprint.rotary_divisors = shape.scaling->divisors(shape.rotary_base, shape.head_size / 2);
  }
  return blueprint;
}

}  // namespace spillway
