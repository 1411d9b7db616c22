// An input is a vocabulary, a form feed and a text. The vocabulary is fields that end in tabs, and
// the first character of each says what the rest is: see `add_field`.
#include <cstring>

#include "harness.hpp"
#include "text/text_stream.hpp"
#include "text/tokenizer.hpp"
#include "text/utf8.hpp"

namespace spillway::fuzz {
namespace {

using Algorithm = Vocabulary::Algorithm;

void add_token(Vocabulary& vocabulary, std::string_view spelling, TokenKind kind) {
  vocabulary.spellings.emplace_back(spelling);
  vocabulary.kinds.push_back(kind);
  vocabulary.scores.push_back(-static_cast<float>(vocabulary.scores.size() % 7));
}

void add_byte_tokens(Vocabulary& vocabulary) {
  const bool named = vocabulary.algorithm != Algorithm::byte_level_bpe;
  for (char32_t code = 0; code < (named ? 256 : 256 + 68); ++code) {
    std::string spelling = named ? fmt::format("<0x{:02X}>", uint32_t{code}) : "";
    if (!named) append_utf8(spelling, code);
    add_token(vocabulary, spelling, named ? TokenKind::byte : TokenKind::normal);
  }
}

void add_field(Vocabulary& vocabulary, char key, std::string_view value) {
  const Token last = static_cast<Token>(vocabulary.kinds.size()) - 1;
  if (key >= '1' && key <= '6') add_token(vocabulary, value, static_cast<TokenKind>(key - '0'));
  if (key == 'm') vocabulary.merges.emplace_back(value);
  if (key == 'p') vocabulary.splitting = value;
  if (key == 'B') vocabulary.algorithm = Algorithm::byte_level_bpe;
  if (key == 'C') vocabulary.algorithm = Algorithm::character_bpe;
  if (key == 'b') vocabulary.bos = last;
  if (key == 'e') vocabulary.eos = last;
  if (key == 'u') vocabulary.unknown = last;
  if (key == 'x') vocabulary.add_space_prefix = false;
  if (key == 'y') vocabulary.prefix_before_space = false;
  if (key == 'z') vocabulary.prefix_after_special = false;
  if (key == 's' && last >= 0 && value.size() == sizeof(float)) {
    std::memcpy(&vocabulary.scores.back(), value.data(), sizeof(float));
  }
}

void check_text(const Tokenizer& tokenizer, std::string_view text, bool lossless) {
  const std::vector<Token> plain = tokenizer.encode(text, {.add_bos = false});
  for (const Token token : plain) {
    const TokenKind kind = tokenizer.vocabulary().kinds.at(token);
    require(token == tokenizer.vocabulary().unknown ||
            (kind != TokenKind::control && !tokenizer.markers().contains(token)));
  }
  if (lossless) require(tokenizer.decode(plain) == text);

  const std::vector<Token> tokens = tokenizer.encode(text, {.parse_special = true});
  TextStream stream;
  std::string streamed;
  for (const Token token : tokens) streamed += stream.push(tokenizer.piece(token));
  require(streamed + stream.finish() == repair_utf8(tokenizer.decode(tokens)));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view text = as_text(data, size);
  Vocabulary vocabulary;
  bool has_bytes = false;
  for (std::string_view fields = take_field(text, '\f'); !fields.empty();) {
    const std::string_view field = take_field(fields, '\t');
    has_bytes = has_bytes || field == "bytes";
    if (!field.empty() && field != "bytes") add_field(vocabulary, field[0], field.substr(1));
  }
  if (has_bytes) add_byte_tokens(vocabulary);
  const bool lossless = has_bytes && vocabulary.algorithm == Algorithm::byte_level_bpe &&
                        vocabulary.splitting.find("qwen") == std::string::npos;
  allow_refusal([&] { check_text(Tokenizer(std::move(vocabulary)), text, lossless); });
  return 0;
}

}  // namespace spillway::fuzz
