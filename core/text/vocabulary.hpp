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

  std::vector<float> scores;        // SentencePiece only
  std::vector<std::string> merges;  // BPE only: "left right", the first to apply first

  // Not for byte-level BPE.
  bool add_space_prefix = true;
  // Newer tokenizer.json files leave it out before a space, and most also after a special token.
  bool prefix_before_space = true;
  bool prefix_after_special = true;

  // Byte-level BPE only: the family whose rules cut text into words, such as "qwen2".
  std::string splitting;

  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> unknown;
  std::vector<Token> turn_ends;  // those that the file declares besides `eos`
  std::optional<bool> add_bos;   // where the file is silent, the family decides

  std::string chat_template;  // Jinja; empty for a base model
  std::string tool_template;  // a few models keep a second one for conversations with tools
};

}  // namespace spillway
