#include "text/infill.hpp"

#include <algorithm>

namespace spillway {
namespace {

struct InfillTokens {
  std::string_view prefix, suffix, middle;
};

constexpr InfillTokens families[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite, MiniMax
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                             // Code Llama
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"[PREFIX]", "[SUFFIX]", ""}};                              // Codestral

constexpr std::string_view end_spellings[] = {"<|fim_pad|>",        "<|file_sep|>", "<|repo_name|>",
                                              "<|file_separator|>", "<fim_pad>",    "<file_sep>",
                                              "<reponame>",         "▁<EOT>"};

}  // namespace

std::optional<Infill> Infill::of(const Tokenizer& tokenizer) {
  const std::vector<std::string>& spellings = tokenizer.vocabulary().spellings;
  const auto find = [&](std::string_view spelling) -> std::optional<Token> {
    // Of two with one spelling the tokenizer takes the last.
    const auto found = std::find(spellings.rbegin(), spellings.rend(), spelling);
    if (spelling.empty() || found == spellings.rend()) return std::nullopt;
    return static_cast<Token>(spellings.rend() - found - 1);
  };
  for (const InfillTokens& family : families) {
    const std::optional<Token> prefix = find(family.prefix);
    const std::optional<Token> suffix = find(family.suffix);
    const std::optional<Token> middle = find(family.middle);
    if (!prefix || !suffix || (!middle && !family.middle.empty())) continue;
    Infill infill(tokenizer);
    infill.prefix_ = *prefix;
    infill.suffix_ = *suffix;
    infill.middle_ = middle;
    infill.end_tokens_ = {*prefix, *suffix, middle.value_or(*suffix)};
    for (Token token = 0; token < std::ssize(spellings); ++token) {
      if (std::ranges::count(end_spellings, spellings[token]) != 0)
        infill.end_tokens_.push_back(token);
    }
    return infill;
  }
  return std::nullopt;
}

std::vector<Token> Infill::prompt(std::string_view prefix, std::string_view suffix) const {
  std::vector<Token> before = tokenizer_->encode(prefix, {.add_bos = false});
  before.insert(before.begin(), prefix_);
  std::vector<Token> after = encode_fragment(*tokenizer_, suffix);
  after.insert(after.begin(), suffix_);
  if (!middle_) std::swap(before, after);

  if (const auto bos = tokenizer_->leading_bos()) before.insert(before.begin(), *bos);
  before.insert(before.end(), after.begin(), after.end());
  if (middle_) before.push_back(*middle_);
  return before;
}

std::vector<Token> encode_fragment(const Tokenizer& tokenizer, std::string_view text) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  if (vocabulary.algorithm == Vocabulary::Algorithm::byte_level_bpe ||
      !vocabulary.add_space_prefix) {
    return tokenizer.encode(text, {.add_bos = false});
  }
  // The space goes before a character that merges with nothing, and both are dropped.
  const std::string lead = "\x01";
  std::vector<Token> tokens = tokenizer.encode(lead + std::string(text), {.add_bos = false});
  const size_t dropped = std::min(tokenizer.encode(lead, {.add_bos = false}).size(), tokens.size());
  tokens.erase(tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(dropped));
  return tokens;
}

}  // namespace spillway
