// tokenizer.json spells out what GGUF names: how text is normalised and cut into words.
#include <array>

#include "host/error.hpp"
#include "model/safetensors/parts.hpp"

namespace spillway {

namespace {

constexpr std::string_view use_gguf = "Use a GGUF file of this model.";
constexpr std::string_view metaspace_mark = "▁";

struct Splitting {
  std::string_view family;  // tokenizer.ggml.pre
  bool ignore_merges;
  std::string cuts;  // the patterns in order, one on each line
};

std::array<Splitting, 8> known_splittings() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto rest = [](std::string_view digits, std::string_view after_punctuation) {
    return fmt::format(R"(|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[{}]*|\s*[\r\n]+|\s+(?!\S)|\s+)"
                       "\n",
                       digits, after_punctuation);
  };
  const std::string words = contraction + "|" + lead + R"(\p{L}+)";
  const auto cased = [&](const std::string& ending) {
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending;
  };
  return {{
      {"gpt-2", false, "ByteLevel\n"},
      {"smollm", false, "Digits\nByteLevel\n"},
      {"llama-bpe", true, words + rest("{1,3}", R"(\r\n)")},
      {"smaug-bpe", false, words + rest("{1,3}", R"(\r\n)")},
      {"qwen2", false, words + rest("", R"(\r\n)")},
      {"qwen2", false, words + rest("{1}", R"(\r\n)")},
      {"tekken", true, cased("") + rest("", R"(\r\n/)")},
      {"gpt-4o", false, cased(contraction + "?") + rest("{1,3}", R"(\r\n/)")},
  }};
}

// A stage is null, one step, or a Sequence of them under `list`.
std::vector<JsonValue> steps_of(const JsonValue& stage, std::string_view list) {
  if (stage["type"].text_or() == "Sequence") return stage[list].items();
  return stage ? std::vector{stage} : std::vector<JsonValue>();
}

bool splits_off_matches(const JsonValue& step) {
  // The known patterns cover all text, so keeping only the matches loses nothing.
  return step["behavior"].text_or() == (step["invert"].get_or(false) ? "Removed" : "Isolated");
}

std::string byte_level_family_of(const JsonValue& tokenizer) {
  for (const JsonValue& step : steps_of(tokenizer["normalizer"], "normalizers")) {
    // Like GGUF, this takes text as already composed.
    if (step["type"].text_or() != "NFC") step["type"].unsupported(use_gguf);
  }
  std::string cuts;
  bool byte_level = false;
  for (const JsonValue& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
    const std::string_view type = step["type"].text_or();
    if (type == "ByteLevel" && !step["add_prefix_space"].get_or(false)) {
      byte_level = true;
      if (step["use_regex"].get_or(true)) cuts += "ByteLevel\n";
    } else if (type == "Digits" && step["individual_digits"].get_or(false)) {
      cuts += "Digits\n";
    } else if (type == "Split" && splits_off_matches(step)) {
      cuts += fmt::format("{}\n", step["pattern"]["Regex"].text_or());
    } else {
      cuts += "unknown\n";
    }
  }
  const bool ignore_merges = tokenizer["model"]["ignore_merges"].get_or(false);
  for (const Splitting& known : known_splittings()) {
    if (byte_level && known.cuts == cuts && known.ignore_merges == ignore_merges) {
      return std::string(known.family);
    }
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
  for (const JsonValue& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
    if (step["type"].text_or() != "Metaspace") step["type"].unsupported(use_gguf);
    if (step["replacement"].text_or() != metaspace_mark) step["replacement"].unsupported(use_gguf);
    if (step["split"].get_or(true)) step["split"].reject("false");
    marked = true;
    const std::string scheme(step["prepend_scheme"].text_or("always"));
    if (prefixed || scheme == "never") continue;
    prefixed = true;
    metadata.set("tokenizer.ggml.prepend_scheme", scheme);
  }
  if (!marked)
    refuse("{} does not mark spaces as SentencePiece does. {}", tokenizer.origin(), use_gguf);
  metadata.set("tokenizer.ggml.add_space_prefix", prefixed);
}

}  // namespace

bool translate_text_rules(const JsonValue& tokenizer, Metadata& metadata) {
  const JsonValue model = tokenizer["model"];
  if (model["type"].text_or("BPE") != "BPE") model["type"].unsupported(use_gguf);
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or().empty()) model[affix].unsupported(use_gguf);
  }
  const bool sentence_piece = model["byte_fallback"].get_or(false);
  metadata.set("tokenizer.ggml.model", std::string(sentence_piece ? "llama" : "gpt2"));
  if (sentence_piece) {
    translate_space_marks(tokenizer, metadata);
  } else {
    metadata.set("tokenizer.ggml.pre", byte_level_family_of(tokenizer));
  }
  return sentence_piece;
}

}  // namespace spillway
