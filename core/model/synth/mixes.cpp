#include "model/synth/mixes.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "model/synth.hpp"
#include "spillway/formats.hpp"

namespace spillway {

namespace {

constexpr std::string_view every_type_mix = "EVERY";

template <class Item>
bool is_among(Item item, std::initializer_list<std::type_identity_t<Item>> items) {
  return std::ranges::count(items, item) > 0;
}

bool makes_logits(const SynthShape& shape, std::string_view stem) {
  return stem == (shape.tied ? "token_embd" : "output");
}

int32_t medium_type(const SynthShape& shape, std::string_view stem, uint32_t layer) {
  // The first and last eighth of the layers, and every third between.
  const uint32_t eighth = shape.layers / 8;
  const bool sensitive =
      layer < eighth || layer >= 7 * shape.layers / 8 || (layer - eighth) % 3 == 2;
  if (makes_logits(shape, stem)) return SPW_TYPE_Q6_K;
  if (sensitive && (stem == "attn_v" || stem.starts_with("ffn_down"))) return SPW_TYPE_Q6_K;
  return stem == "attn_v" && shape.name == "llama-3.1-70b" ? SPW_TYPE_Q5_K : SPW_TYPE_Q4_K;
}

int32_t iq4_type(const SynthShape& shape, std::string_view stem) {
  if (makes_logits(shape, stem)) return SPW_TYPE_Q6_K;
  return stem == "attn_v" && shape.heads >= 4 * shape.kv_heads ? SPW_TYPE_Q5_K : SPW_TYPE_IQ4_XS;
}

// Unsloth's Qwen3.8-Flash-Next.
int32_t qwen4exp_type(const SynthShape& /*shape*/, std::string_view stem, uint32_t layer) {
  if (stem == "ffn_down_exps") {
    return is_among(layer, {2, 4, 30, 46, 47}) ? SPW_TYPE_Q8_0 : SPW_TYPE_Q5_1;
  }
  if (stem.ends_with("_exps")) return layer == 2 ? SPW_TYPE_Q5_K : SPW_TYPE_Q4_K;
  if (stem == ngram_table_stem) return SPW_TYPE_IQ4_NL;
  if (stem.starts_with("indexer")) return SPW_TYPE_BF16;
  const bool exact = stem.ends_with("_inject") || is_among(stem, {"ssm_alpha", "ssm_beta"});
  return exact ? SPW_TYPE_F32 : SPW_TYPE_Q8_0;
}

// Unsloth's GLM-5.3-Flash.
int32_t glm5_next_type(const SynthShape& shape, std::string_view stem, uint32_t layer) {
  const bool draft = layer >= shape.layers;
  const bool finer = layer == 11;
  if (stem == "ffn_down_exps") {
    if (draft) return SPW_TYPE_Q3_K;
    return is_among(layer, {11, 12, 44}) ? SPW_TYPE_IQ4_XS : SPW_TYPE_IQ3_XXS;
  }
  if (stem.ends_with("_exps")) {
    if (draft) return SPW_TYPE_Q2_K;
    return finer ? SPW_TYPE_IQ3_XXS : SPW_TYPE_IQ2_XS;
  }
  if (stem == "output") return SPW_TYPE_Q4_K;
  if (stem.starts_with("ffn_down") || is_among(stem, {"attn_k", "attn_v"})) {
    return finer ? SPW_TYPE_Q8_0 : SPW_TYPE_Q6_K;
  }
  if (stem.starts_with("ffn_") ||
      is_among(stem, {"token_embd", "attn_q", "attn_q_a", "attn_output"})) {
    return finer ? SPW_TYPE_Q6_K : SPW_TYPE_Q5_K;
  }
  return SPW_TYPE_Q8_0;
}

// antirez's DeepSeek V4-Flash.
int32_t deepseek4_type(const SynthShape& /*shape*/, std::string_view stem, uint32_t /*layer*/) {
  if (stem.ends_with("_exps")) return stem == "ffn_down_exps" ? SPW_TYPE_Q2_K : SPW_TYPE_IQ2_XXS;
  const bool attends = stem.starts_with("attn_") && !stem.starts_with("attn_compressor");
  return attends || stem.ends_with("_shexp") || stem == "output" ? SPW_TYPE_Q8_0 : SPW_TYPE_F16;
}

struct PublishedMix {
  std::string_view name;
  std::string_view architecture;
  int32_t (*rule)(const SynthShape&, std::string_view stem, uint32_t layer);
};

constexpr std::array<PublishedMix, 3> published_mixes{
    {{"UD-Q4_K_XL", "qwen4exp", qwen4exp_type},
     {"UD-Q2_K_XL", "glm5-next", glm5_next_type},
     {"IQ2XXS-w2Q2K", "deepseek4", deepseek4_type}}};

}  // namespace

std::vector<std::string> synth_mixes() {
  std::vector<std::string> names;
  spw::Formats::for_each([&](auto block) { names.emplace_back(decltype(block)::name); });
  names.emplace_back(medium_mix);
  for (const PublishedMix& mix : published_mixes) names.emplace_back(mix.name);
  names.emplace_back(every_type_mix);
  return names;
}

TypeMix::TypeMix(const SynthShape& shape, std::string name)
    : shape_(shape), name_(std::move(name)) {
  spw::Formats::for_each([&]<class Block>(Block) {
    if (name_ == Block::name || name_ == every_type_mix) types_.push_back(Block::type);
  });
  for (const PublishedMix& mix : published_mixes) {
    if (name_ != mix.name) continue;
    if (shape.architecture != mix.architecture) {
      refuse("the mix {} is for {} models, and {} is a {} model. Choose another type.", name_,
             mix.architecture, shape.name, shape.architecture);
    }
    published_ = mix.rule;
  }
}

// As in the published files of those names, a few matrices of Q4_K_M and IQ4_XS are finer, and
// MXFP4 is in the experts alone.
int32_t TypeMix::wanted_type(std::string_view stem, uint32_t layer) {
  if (is_published()) return published_(shape_, stem, layer);
  if (name_ == medium_mix) return medium_type(shape_, stem, layer);
  if (name_ == "IQ4_XS") return iq4_type(shape_, stem);
  if (name_ == "MXFP4" && shape_.routing && !stem.ends_with("_exps")) return SPW_TYPE_Q8_0;
  return types_[matrices_++ % types_.size()];
}

int32_t TypeMix::next_type(std::string_view stem, uint32_t layer, uint64_t columns) {
  const int32_t type = wanted_type(stem, layer);
  return columns % spw::format_info(type).block_weights == 0 ? type : SPW_TYPE_Q8_0;
}

}  // namespace spillway
