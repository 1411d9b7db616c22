// tokenizer.json spells out what GGUF names: how text is normalised and cut into words.
#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

constexpr std::string_view use_gguf = "Use a GGUF file of this model.";
constexpr std::string_view metaspace_mark = "▁";

// As the makers' files spell them.
constexpr std::string_view llama3_cuts =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+;)";
constexpr std::string_view qwen2_cuts =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+;)";
constexpr std::string_view tekken_cuts =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+;)";

struct Splitting {
  std::string_view family;  // tokenizer.ggml.pre
  std::string_view cuts;    // the pre-tokenizer's steps, each ended by a semicolon
  bool ignore_merges = false;
};

constexpr std::array known_splittings = {
    Splitting{"gpt-2", "ByteLevel;"},
    Splitting{"smollm", "Digits;ByteLevel;"},
    Splitting{"llama-bpe", llama3_cuts, true},
    Splitting{"smaug-bpe", llama3_cuts},
    Splitting{"qwen2", qwen2_cuts},
    Splitting{"tekken", tekken_cuts, true},
};

// A stage is null, one step, or a Sequence of them under `list`.
std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view list) {
  if (stage["type"].text_or() == "Sequence") return stage[list].items();
  return stage ? std::vector{stage} : std::vector<JsonValue>();
}

bool splits_off_matches(const JsonValue& step) {
  // The known patterns cover all text, so keeping only the matches loses nothing.
  return step["behavior"].text_or() == (step["invert"].get_or(false) ? "Removed" : "Isolated");
}

bool composes(const JsonValue& tokenizer) {
  const std::vector<JsonValue> normalizers = steps_of(tokenizer["normalizer"], "normalizers");
  for (const JsonValue& step : normalizers) {
    if (step["type"].text_or() != "NFC") step["type"].unsupported(use_gguf);
  }
  return !normalizers.empty();
}

std::string byte_level_family_of(const JsonValue& tokenizer) {
  std::string cuts;
  bool byte_level = false;
  for (const JsonValue& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
    const std::string_view type = step["type"].text_or();
    if (type == "ByteLevel" && !step["add_prefix_space"].get_or(false)) {
      byte_level = true;
      if (step["use_regex"].get_or(true)) cuts += "ByteLevel;";
    } else if (type == "Digits" && step["individual_digits"].get_or(false)) {
      cuts += "Digits;";
    } else if (type == "Split" && splits_off_matches(step)) {
      cuts += fmt::format("{};", step["pattern"]["Regex"].text_or());
    } else {
      cuts += "unknown;";
    }
  }
  const bool ignore_merges = tokenizer["model"]["ignore_merges"].get_or(false);
  for (const Splitting& known : known_splittings) {
    if (!byte_level || known.cuts != cuts || known.ignore_merges != ignore_merges) continue;
    return std::string(known.family);
  }
  refuse("{} splits words in a way that is not supported (pre_tokenizer). {}", tokenizer.origin(),
         use_gguf);
}

// Older files mark spaces in the normalizer, newer ones with Metaspace.
void translate_space_marks(const JsonValue& tokenizer, Metadata& metadata) {
  bool marked = false;
  bool prefixed = false;
  for (const JsonValue& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    const std::string_view type = step["type"].text_or();
    if (type == "Prepend" && step["prepend"].text_or() == metaspace_mark) {
      prefixed = true;
    } else if (type == "Replace" && step["pattern"]["String"].text_or() == " " &&
               step["content"].text_or() == metaspace_mark) {
      marked = true;
    } else {
      step["type"].unsupported(use_gguf);
    }
  }
  metadata.set("tokenizer.normalizer.marks_spaces", marked);
  for (const JsonValue& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
    if (step["type"].text_or() != "Metaspace") step["type"].unsupported(use_gguf);
    if (step["replacement"].text_or() != metaspace_mark) step["replacement"].unsupported(use_gguf);
    if (step["split"].get_or(true)) step["split"].reject("false");
    marked = true;
    const std::string scheme(
        step["prepend_scheme"].text_or(step["add_prefix_space"].get_or(true) ? "always" : "never"));
    if (prefixed && scheme == "always" &&
        std::ranges::any_of(tokenizer["added_tokens"].items(), is_normalized)) {
      step["prepend_scheme"].unsupported(
          "With normalized added tokens, the normalizer must not prepend too.");
    }
    if (prefixed || scheme == "never") continue;
    prefixed = true;
    metadata.set("tokenizer.ggml.prepend_scheme", scheme);
  }
  if (!marked)
    refuse("{} does not mark spaces as SentencePiece does. {}", tokenizer.origin(), use_gguf);
  metadata.set("tokenizer.ggml.add_space_prefix", prefixed);
}

}  // namespace

bool is_normalized(const JsonValue& added_token) {
  return added_token["normalized"].get_or(!added_token["special"].get_or(false));
}

bool translate_text_rules(const JsonValue& tokenizer, Metadata& metadata) {
  const JsonValue model = tokenizer["model"];
  if (model["type"].text_or("BPE") != "BPE") model["type"].unsupported(use_gguf);
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or().empty()) model[affix].unsupported(use_gguf);
  }
  if (model["dropout"].get_or(0.0) != 0) model["dropout"].unsupported(use_gguf);
  const bool sentence_piece = model["byte_fallback"].get_or(false);
  metadata.set("tokenizer.ggml.model", std::string(sentence_piece ? "llama" : "gpt2"));
  if (sentence_piece) {
    if (model["ignore_merges"].get_or(false)) model["ignore_merges"].unsupported(use_gguf);
    translate_space_marks(tokenizer, metadata);
  } else {
    metadata.set("tokenizer.ggml.normalizer.nfc", composes(tokenizer));
    metadata.set("tokenizer.ggml.pre", byte_level_family_of(tokenizer));
  }
  return sentence_piece;
}

}  // namespace spillway
