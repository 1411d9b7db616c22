#include "engine/vocabulary_reader.hpp"

#include <limits>

#include "base/error.hpp"

namespace spillway {
namespace {

std::optional<Token> token_numbered(const Metadata& metadata, std::string_view key, int64_t id,
                                    size_t tokens) {
  // Converters write "none" as -1, signed or not.
  if (id == -1 || id == std::numeric_limits<uint32_t>::max()) return std::nullopt;
  if (id < 0 || static_cast<size_t>(id) >= tokens) {
    refuse("{}: {} is {}, but the vocabulary has {} tokens. Convert the model again.",
           metadata.origin(), key, id, tokens);
  }
  return static_cast<Token>(id);
}

std::vector<TokenKind> read_token_kinds(const Metadata& metadata, size_t tokens) {
  auto types = metadata.find<Metadata::Integers>("tokenizer.ggml.token_type");
  if (!types) return std::vector(tokens, TokenKind::normal);
  if (types->size() > tokens) types->resize(tokens);
  std::vector<TokenKind> kinds;
  for (const int64_t type : *types) {
    if (type < 0 || type > static_cast<int64_t>(TokenKind::byte)) {
      refuse("{}: token {} has the unknown type {}. Convert the model again.", metadata.origin(),
             kinds.size(), type);
    }
    kinds.push_back(type == 0 ? TokenKind::unused : static_cast<TokenKind>(type));
  }
  return kinds;
}

// These keys come from a tokenizer.json. GGUF has none for them.
std::vector<AddedTokenRules> read_added_token_rules(const Metadata& metadata, size_t tokens) {
  std::vector<AddedTokenRules> rules;
  for (const auto& [name, rule] : {std::pair{"normalized", &AddedTokenRules::normalized},
                                   {"single_word", &AddedTokenRules::single_word},
                                   {"lstrip", &AddedTokenRules::lstrip},
                                   {"rstrip", &AddedTokenRules::rstrip},
                                   {"subword", &AddedTokenRules::subword}}) {
    const std::string key = fmt::format("tokenizer.added_tokens.{}", name);
    for (const int64_t id : metadata.find<Metadata::Integers>(key).value_or(Metadata::Integers())) {
      rules.resize(tokens);
      if (const auto token = token_numbered(metadata, key, id, tokens)) rules[*token].*rule = true;
    }
  }
  return rules;
}

}  // namespace

Vocabulary read_vocabulary(const Metadata& metadata) {
  const auto model = metadata.get<std::string>("tokenizer.ggml.model");
  if (model != "llama" && model != "gpt2" && model != "gemma4") {
    refuse(
        "{}: the tokenizer '{}' is not supported. Supported: llama (SentencePiece), gpt2 (BPE), "
        "gemma4.",
        metadata.origin(), model);
  }
  for (const char* key :
       {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"}) {
    if (!metadata.find<bool>(key).value_or(false)) continue;
    refuse("{}: {} is true, which is not supported. Use another model.", metadata.origin(), key);
  }
  const auto text_or_empty = [&](std::string_view key) {
    return metadata.find<std::string>(key).value_or("");
  };

  Vocabulary vocabulary;
  vocabulary.spellings = metadata.get<Metadata::Texts>("tokenizer.ggml.tokens");
  const size_t tokens = vocabulary.spellings.size();
  vocabulary.kinds = read_token_kinds(metadata, tokens);
  vocabulary.rules = read_added_token_rules(metadata, tokens);
  vocabulary.add_bos = metadata.find<bool>("tokenizer.ggml.add_bos_token");

  const bool sentence_piece = model == "llama";
  if (sentence_piece) {
    vocabulary.scores = metadata.get<Metadata::Reals>("tokenizer.ggml.scores");
    if (vocabulary.scores.size() > tokens) vocabulary.scores.resize(tokens);
    vocabulary.add_space_prefix =
        metadata.find<bool>("tokenizer.ggml.add_space_prefix").value_or(true);
    const std::string scheme = text_or_empty("tokenizer.ggml.prepend_scheme");
    vocabulary.prefix_before_space = scheme.empty();
    vocabulary.prefix_after_special = scheme != "first";
    vocabulary.normalizer_marks_spaces =
        metadata.find<bool>("tokenizer.normalizer.marks_spaces").value_or(true);
  } else {
    vocabulary.splitting = model == "gemma4" ? model : text_or_empty("tokenizer.ggml.pre");
    const bool gemma =
        vocabulary.splitting == "gemma4" || vocabulary.splitting == "granite-embed-multi-311m";
    const bool sarvam = vocabulary.splitting == "sarvam-moe";
    vocabulary.algorithm = gemma || sarvam ? Vocabulary::Algorithm::character_bpe
                                           : Vocabulary::Algorithm::byte_level_bpe;
    // Gemma 4 cannot do without BOS, though its first files say otherwise.
    if (gemma || sarvam) vocabulary.add_bos = gemma || vocabulary.add_bos.value_or(false);
    vocabulary.add_space_prefix = false;
    vocabulary.merges = metadata.get<Metadata::Texts>("tokenizer.ggml.merges");
    vocabulary.composes = metadata.find<bool>("tokenizer.ggml.normalizer.nfc");
  }

  const auto token_at = [&](std::string_view key, int64_t in_sentence_piece = -1) {
    const int64_t id =
        metadata.find<int64_t>(key).value_or(sentence_piece ? in_sentence_piece : -1);
    return token_numbered(metadata, key, id, tokens);
  };
  vocabulary.unknown = token_at("tokenizer.ggml.unknown_token_id", 0);
  vocabulary.bos = token_at("tokenizer.ggml.bos_token_id", 1);
  vocabulary.eos = token_at("tokenizer.ggml.eos_token_id", 2);
  const bool adds_eos = metadata.find<bool>("tokenizer.ggml.add_eos_token").value_or(false);
  vocabulary.trailing = adds_eos ? vocabulary.eos : token_at("tokenizer.trailing_token_id");
  const auto add_turn_end = [&](std::optional<Token> token) {
    if (token) vocabulary.turn_ends.push_back(*token);
  };
  add_turn_end(token_at("tokenizer.ggml.eot_token_id"));
  add_turn_end(token_at("tokenizer.ggml.eom_token_id"));
  constexpr std::string_view ends_key = "tokenizer.ggml.eos_token_ids";
  for (const int64_t id :
       metadata.find<Metadata::Integers>(ends_key).value_or(Metadata::Integers())) {
    add_turn_end(token_numbered(metadata, ends_key, id, tokens));
  }

  vocabulary.chat_template = text_or_empty("tokenizer.chat_template");
  vocabulary.tool_template = text_or_empty("tokenizer.chat_template.tool_use");
  return vocabulary;
}

}  // namespace spillway
