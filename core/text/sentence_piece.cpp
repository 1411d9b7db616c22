// SentencePiece's BPE: start from characters, and join the pair that spells the best-scored token.
// Gemma 4 keeps the spellings, but ranks the pairs by a list of merges.
#include <array>
#include <bitset>
#include <charconv>

#include "base/error.hpp"
#include "text/merge_table.hpp"
#include "text/subwords.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

uint8_t byte_named(std::string_view spelling) {
  uint8_t value = 0;
  if (spelling.size() != 6 || !spelling.starts_with("<0x") ||
      std::from_chars(&spelling[3], &spelling[5], value, 16).ptr != &spelling[5]) {
    refuse(
        "the vocabulary has a byte token spelled '{}', not like <0x0A>. Convert the model again.",
        spelling);
  }
  return value;
}

class SentencePiece final : public Subwords {
 public:
  explicit SentencePiece(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), index_(vocabulary.spellings) {
    for (Token token = 0; token < std::ssize(vocabulary.kinds); ++token) {
      if (vocabulary.kinds[token] == TokenKind::normal || vocabulary.rules_of(token).subword) {
        add_piece(token);
      }
      if (vocabulary.kinds[token] == TokenKind::byte) {
        byte_tokens_[byte_named(vocabulary.spellings[token])] = token;
      }
    }
    if (vocabulary.algorithm == Vocabulary::Algorithm::character_bpe) {
      merges_.emplace(vocabulary.merges, index_);
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    std::string marked = with_space_marks(text);
    if (vocabulary_.add_space_prefix && !vocabulary_.prefix_before_space &&
        !marked.starts_with(space_mark) && (vocabulary_.prefix_after_special || tokens.empty())) {
      marked.insert(0, space_mark);
    }
    if (!merges_) return encode_stretch(marked, tokens);

    // No merge crosses the edge of a run of line breaks, and a run that is a token needs none.
    const bool takes_runs_whole = vocabulary_.splitting != "sarvam-moe";
    for (std::string_view rest = marked; !rest.empty();) {
      const bool breaks = rest[0] == '\n';
      const auto stretch = rest.substr(0, breaks ? rest.find_first_not_of('\n') : rest.find('\n'));
      if (const auto whole = breaks && takes_runs_whole ? index_.find(stretch) : std::nullopt) {
        tokens.push_back(*whole);
      } else {
        encode_stretch(stretch, tokens);
      }
      rest.remove_prefix(stretch.size());
    }
  }

  std::string bytes_of(Token token) const override {
    std::string bytes = vocabulary_.spellings[token];
    if (vocabulary_.kinds[token] == TokenKind::byte) return {static_cast<char>(byte_named(bytes))};
    for (size_t at = 0; (at = bytes.find(space_mark, at)) != std::string::npos;) {
      bytes.replace(at, space_mark.size(), 1, ' ');
    }
    return bytes;
  }

  Normalizer normalizer() const override {
    return {.prefixes = vocabulary_.add_space_prefix && vocabulary_.prefix_before_space,
            .marks_spaces = vocabulary_.normalizer_marks_spaces};
  }

  bool adds_bos_by_default() const override { return true; }

 private:
  static constexpr Token unspelled = -1;

  static size_t pair_at(std::string_view text, size_t second) {
    return static_cast<uint8_t>(text[second - 1]) * 256U + static_cast<uint8_t>(text[second]);
  }

  void add_piece(Token token) {
    index_.insert(token);
    const std::string& spelling = vocabulary_.spellings[token];
    for (size_t at = 1; at < spelling.size(); ++at) neighbours_.set(pair_at(spelling, at));
  }

  // No merge joins two bytes that are neighbours in no token, so the heap need not span them.
  void encode_stretch(std::string_view text, std::vector<Token>& tokens) const {
    PairMerger merger;
    std::vector<PairMerger::Symbol> symbols;
    for (size_t at = 0; at < text.size();) {
      const size_t bytes = first_character(text.substr(at)).bytes;
      symbols.push_back({index_.find(text.substr(at, bytes)).value_or(unspelled), at, bytes});
      at += bytes;
      if (at < text.size() && neighbours_[pair_at(text, at)]) continue;
      encode_symbols(text, symbols, merger, tokens);
      symbols.clear();
    }
  }

  void encode_symbols(std::string_view text, std::vector<PairMerger::Symbol>& symbols,
                      PairMerger& merger, std::vector<Token>& tokens) const {
    merger.merge(symbols, [&](const auto& left, const auto& right) {
      if (merges_) return merges_->find(left.token, right.token);
      const auto joined = index_.find(text.substr(left.start, left.bytes + right.bytes));
      return joined ? std::optional<PairMerger::Merge>({-vocabulary_.scores[*joined], *joined})
                    : std::nullopt;
    });
    for (const PairMerger::Symbol& symbol : symbols) {
      if (symbol.token != unspelled) {
        tokens.push_back(symbol.token);
      } else {
        fall_back(text.substr(symbol.start, symbol.bytes), tokens);
      }
    }
  }

  void fall_back(std::string_view character, std::vector<Token>& tokens) const {
    const auto token_of = [this](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
    if (std::ranges::all_of(character, [&](char byte) { return token_of(byte).has_value(); })) {
      for (const char byte : character) tokens.push_back(*token_of(byte));
    } else if (vocabulary_.unknown) {
      tokens.push_back(*vocabulary_.unknown);
    } else {
      refuse("this model has no token for '{}'. Take it out of the text.", repair_utf8(character));
    }
  }

  const Vocabulary& vocabulary_;
  PieceIndex index_;
  std::bitset<1U << 16U> neighbours_;  // the pairs of bytes within tokens
  std::optional<MergeTable> merges_;
  std::array<std::optional<Token>, 256> byte_tokens_;
};

}  // namespace

std::unique_ptr<Subwords> make_sentence_piece(const Vocabulary& vocabulary) {
  return std::make_unique<SentencePiece>(vocabulary);
}

}  // namespace spillway
