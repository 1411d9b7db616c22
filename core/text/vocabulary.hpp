// A tokenizer's tables, as a model's file gives them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace spillway {

using Token = int32_t;

// Numbered as in SentencePiece and GGUF.
enum class TokenKind : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

// How tokenizer.json has an added token found in a text, under its names.
struct AddedTokenRules {
  bool normalized = false;   // in the normalised text, after those that are not
  bool single_word = false;  // not beside a letter or a digit
  bool lstrip = false;       // with the white space before it
  bool rstrip = false;       // with the white space after it
  bool subword = false;      // the merges can make it too
};

struct Vocabulary {
  enum class Algorithm {
    sentence_piece,
    byte_level_bpe,
    character_bpe,  // Gemma 4: SentencePiece's spellings, joined by merges instead of scores
  };
  Algorithm algorithm = Algorithm::sentence_piece;

  // One of each for every token.
  std::vector<std::string> spellings;  // as the file has them: "▁the", "Ġthe", "<0x0A>", "<s>"
  std::vector<TokenKind> kinds;

  std::vector<AddedTokenRules> rules;  // one for every token, or none

  std::vector<float> scores;        // SentencePiece only
  std::vector<std::string> merges;  // BPE only: "left right", the first to apply first

  // Not for byte-level BPE.
  bool add_space_prefix = true;
  // Newer tokenizer.json files leave it out before a space, and most also after a special token.
  bool prefix_before_space = true;
  bool prefix_after_special = true;
  // They also mark the spaces only after the normalised tokens have been found.
  bool normalizer_marks_spaces = true;

  // BPE only: the family whose rules cut text into words, such as "qwen2".
  std::string splitting;
  std::optional<bool> composes;  // to NFC; where the file is silent, the family decides

  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> unknown;
  std::vector<Token> turn_ends;   // those that the file declares besides `eos`
  std::optional<bool> add_bos;    // where the file is silent, the family decides
  std::optional<Token> trailing;  // what a few files put after a text that is no chat

  std::string chat_template;  // Jinja; empty for a base model
  std::string tool_template;  // a few models keep a second one for conversations with tools

  AddedTokenRules rules_of(Token token) const {
    return rules.empty() ? AddedTokenRules() : rules[token];
  }
};

}  // namespace spillway
