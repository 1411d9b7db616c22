// GPT-2's BPE: cut the text into words, start each from its bytes, and apply merges by rank.
#include <array>

#include "base/error.hpp"
#include "text/merge_table.hpp"
#include "text/subwords.hpp"
#include "text/utf8.hpp"
#include "text/word_splitter.hpp"

namespace spillway {
namespace {

// Spellings have one visible character for each byte. Visible Latin-1 stands for itself, and the
// other 68 bytes take the code points from 256 on, in order.
struct ByteAlphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<int, 256 + 68> byte_of_code{};  // or -1

  constexpr ByteAlphabet() {
    byte_of_code.fill(-1);
    char32_t next = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      code_of_byte[byte] = visible ? byte : next++;
      byte_of_code[code_of_byte[byte]] = byte;
    }
  }
};
constexpr ByteAlphabet byte_alphabet;

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    append_utf8(spelling, byte_alphabet.code_of_byte[static_cast<uint8_t>(byte)]);
  }
  return spelling;
}

PieceIndex index_normal_tokens(const Vocabulary& vocabulary) {
  PieceIndex index(vocabulary.spellings);
  for (Token token = 0; token < std::ssize(vocabulary.kinds); ++token) {
    const TokenKind kind = vocabulary.kinds[token];
    if (kind == TokenKind::normal || kind == TokenKind::byte ||
        vocabulary.rules_of(token).subword) {
      index.insert(token);
    }
  }
  return index;
}

class ByteLevelBpe final : public Subwords {
 public:
  explicit ByteLevelBpe(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        splitter_(vocabulary.splitting),
        index_(index_normal_tokens(vocabulary)),
        merges_(splitter_.merges_by_id() ? std::span<const std::string>() : vocabulary.merges,
                index_) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = index_.find(spell_bytes(std::string(1, static_cast<char>(byte))));
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    PairMerger merger;
    std::vector<PairMerger::Symbol> symbols;
    for (const std::string_view word : splitter_.split(text)) {
      if (splitter_.prefers_whole_words()) {
        if (const auto whole = index_.find(spell_bytes(word))) {
          tokens.push_back(*whole);
          continue;
        }
      }
      symbols.clear();
      for (const char& byte : word) {
        // SmolLM lacks a few control bytes. Its "unknown" token would end the text instead.
        const bool known = byte_tokens_[static_cast<uint8_t>(byte)].has_value();
        for (const char used : known ? std::string_view(&byte, 1) : replacement_character) {
          const auto token = byte_tokens_[static_cast<uint8_t>(used)];
          if (!token) {
            refuse("this model has no token for the byte {:#04x}. Take it out of the text.",
                   static_cast<uint8_t>(byte));
          }
          symbols.push_back({*token, symbols.size(), 1});
        }
      }
      merger.merge(symbols, [this](const auto& left, const auto& right) {
        return merge_of(left.token, right.token);
      });
      for (const PairMerger::Symbol& symbol : symbols) tokens.push_back(symbol.token);
    }
  }

  std::string bytes_of(Token token) const override {
    std::string bytes;
    for (std::string_view rest = vocabulary_.spellings[token]; !rest.empty();) {
      const Utf8Character next = first_character(rest);
      if (!next.whole() || next.code >= byte_alphabet.byte_of_code.size() ||
          byte_alphabet.byte_of_code[next.code] < 0) {
        return vocabulary_.spellings[token];  // added later, and spelled as plain text
      }
      bytes += static_cast<char>(byte_alphabet.byte_of_code[next.code]);
      rest.remove_prefix(next.bytes);
    }
    return bytes;
  }

  Normalizer normalizer() const override {
    return {.composes = vocabulary_.composes.value_or(splitter_.composes())};
  }

  bool adds_bos_by_default() const override { return splitter_.adds_bos(); }

 private:
  std::optional<PairMerger::Merge> merge_of(Token left, Token right) const {
    if (!splitter_.merges_by_id()) return merges_.find(left, right);
    const auto joined = index_.find(vocabulary_.spellings[left] + vocabulary_.spellings[right]);
    if (!joined) return std::nullopt;
    return PairMerger::Merge{static_cast<double>(*joined), *joined};
  }

  const Vocabulary& vocabulary_;
  WordSplitter splitter_;
  PieceIndex index_;
  MergeTable merges_;
  std::array<std::optional<Token>, 256> byte_tokens_;
};

}  // namespace

std::unique_ptr<Subwords> make_byte_level_bpe(const Vocabulary& vocabulary) {
  return std::make_unique<ByteLevelBpe>(vocabulary);
}

}  // namespace spillway
