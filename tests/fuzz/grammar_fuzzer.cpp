// An input is a letter for the notation, and a grammar: g for GBNF, r for a regular expression, and
// any other for a JSON Schema. A text is then drawn from its masks.
#include <nlohmann/json.hpp>
#include <random>

#include "grammar/json_schema.hpp"
#include "grammar/matcher.hpp"
#include "harness.hpp"
#include "text/require_utf8.hpp"
#include "text/tokenizer.hpp"

namespace spillway::fuzz {
namespace {

constexpr Token first_named = 256;

// A token for each byte, whose id is the byte, and then a few more.
Tokenizer tokenizer_of_bytes() {
  Vocabulary vocabulary{.bos = first_named};
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.spellings.push_back(fmt::format("<0x{:02X}>", byte));
  vocabulary.kinds.resize(256, TokenKind::byte);
  vocabulary.spellings.insert(vocabulary.spellings.end(), {"<s>", "<think>", "ab", "\":", "é"});
  vocabulary.kinds.resize(258, TokenKind::control);
  vocabulary.kinds.resize(261, TokenKind::normal);
  vocabulary.scores.resize(261);
  return Tokenizer(vocabulary);
}

Grammar grammar_in(char notation, std::string_view source, const Tokenizer& tokenizer) {
  if (notation == 'g') return gbnf_grammar(source, tokenizer);
  if (notation == 'r') return regex_grammar(source);
  const Json schema = parse_json(source, "the schema");
  if (notation != 't') return schema_grammar(schema);
  return tagged_arguments_grammar(
      schema, {Grammar::literal("<"), Grammar::literal(">"), Grammar::literal("</>"), {"</>"}});
}

// Empty unless it has ended.
std::optional<std::string> draw_text(Matcher matcher, size_t tokens, uint64_t seed) {
  std::minstd_rand random(seed);
  std::vector<uint32_t> mask(mask_words(tokens));
  std::string text;
  while (text.size() < 48 && !matcher.can_end()) {
    matcher.fill_mask(mask);
    std::vector<Token> allowed;
    for (Token token = 0; token < static_cast<Token>(tokens); ++token) {
      if (mask_allows(mask, token)) allowed.push_back(token);
    }
    require(!allowed.empty());
    const auto probe = static_cast<Token>(random() % tokens);
    require(Matcher(matcher).accept(probe) == mask_allows(mask, probe));
    require(Matcher(matcher).accept_text(matcher.forced_text()));
    // Bytes come first, and the text is kept only of those.
    const auto bytes =
        static_cast<size_t>(std::ranges::lower_bound(allowed, first_named) - allowed.begin());
    const Token token = allowed[bytes > 0 ? random() % bytes : 0];
    require(matcher.accept(token));
    text += token < first_named ? static_cast<char>(token) : '?';
  }
  return matcher.can_end() ? std::optional(text) : std::nullopt;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Tokenizer tokenizer = tokenizer_of_bytes();
  static const auto index = index_tokens(tokenizer);
  if (size == 0) return 0;
  const std::string_view input = as_text(data, size);
  std::optional<std::string> text;
  allow_refusal([&] {
    text = draw_text({grammar_in(input[0], input.substr(1), tokenizer), index}, tokenizer.size(),
                     size);
  });
  if (text) require_utf8(*text, "the text");
  if (text && std::string_view("grt").find(input[0]) == std::string_view::npos)
    require(Json::accept(*text));
  return 0;
}

}  // namespace spillway::fuzz
