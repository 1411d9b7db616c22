#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/origin.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

struct EncodeOptions {
  bool add_bos = true;         // one BOS first and any trailing token, if the model uses them
  bool parse_special = false;  // "<|im_end|>" or "<think>" becomes that token instead of text
};

// Text to tokens and back. Any thread may call any function.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // The text may be any bytes.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;
  // Of a chat, so without a trailing token. With one origin for each byte, which decides the
  // special tokens that it may be part of.
  std::vector<Token> encode(std::string_view text, std::span<const Origin> origins,
                            bool add_bos) const;

  // The bytes that a token adds to the text, which may be part of a character: see TextStream.
  // Empty for a control token that is no marker, and for ids beyond the vocabulary.
  std::string_view piece(Token token) const;
  std::string decode(std::span<const Token> tokens) const;

  bool ends_turn(Token token) const;
  // The tokens that answers are parsed by, such as <think> and <|channel|>.
  const std::set<Token>& markers() const;
  // The token that `add_bos` puts first, if any.
  std::optional<Token> leading_bos() const;

  size_t size() const { return vocabulary().spellings.size(); }
  const Vocabulary& vocabulary() const;

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace spillway
