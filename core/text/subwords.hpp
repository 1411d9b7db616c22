#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/normalizer.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// An algorithm that cuts plain text into tokens. It yields an added one only if that is a subword.
class Subwords {
 public:
  virtual ~Subwords() = default;
  // Appends the tokens of the normalised text between two special tokens.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;
  // The bytes that a normal token or a byte token stands for.
  virtual std::string bytes_of(Token token) const = 0;
  virtual Normalizer normalizer() const = 0;
  virtual bool adds_bos_by_default() const = 0;
};

// The vocabulary must outlive the result.
std::unique_ptr<Subwords> make_sentence_piece(const Vocabulary& vocabulary);
std::unique_ptr<Subwords> make_byte_level_bpe(const Vocabulary& vocabulary);

}  // namespace spillway
