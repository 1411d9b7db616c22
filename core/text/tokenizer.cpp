#include "text/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "text/subwords.hpp"
#include "text/token_roles.hpp"

namespace spillway {
namespace {

constexpr size_t most_tokens = 1U << 20U;
constexpr size_t most_spelling_bytes = 4096;
// Each byte of a text is tried against each length that special tokens have.
constexpr size_t most_special_bytes = 256;

void check_spelling(Token token, std::string_view spelling, size_t most) {
  if (spelling.size() <= most) return;
  refuse("token {} has {} bytes, and the limit for its type is {}.", token, spelling.size(), most);
}

Vocabulary checked(Vocabulary vocabulary) {
  const size_t size = vocabulary.spellings.size();
  const auto check_length = [size](std::string_view table, size_t length) {
    if (length == size) return;
    refuse("the vocabulary has {} tokens but {} {}. Convert the model again.", size, length, table);
  };
  const auto check_id = [size](std::string_view role, std::optional<Token> token) {
    if (!token || static_cast<size_t>(*token) < size) return;
    refuse("the {} token is {}, but the vocabulary has {} tokens. Convert the model again.", role,
           *token, size);
  };
  if (size == 0) refuse("the vocabulary has no tokens. Convert the model again.");
  if (size > most_tokens) {
    refuse("the vocabulary has {} tokens, and the limit is {}.", size, most_tokens);
  }
  for (Token token = 0; token < std::ssize(vocabulary.spellings); ++token) {
    check_spelling(token, vocabulary.spellings[token], most_spelling_bytes);
  }
  check_length("token types", vocabulary.kinds.size());
  if (vocabulary.algorithm == Vocabulary::Algorithm::sentence_piece) {
    check_length("scores", vocabulary.scores.size());
    if (std::ranges::any_of(vocabulary.scores, [](float score) { return std::isnan(score); })) {
      refuse("the vocabulary has a score that is NaN. Convert the model again.");
    }
  } else if (vocabulary.merges.empty()) {
    refuse("the vocabulary is BPE but has no merges. Convert the model again.");
  }
  check_id("BOS", vocabulary.bos);
  check_id("EOS", vocabulary.eos);
  check_id("unknown", vocabulary.unknown);
  for (const Token token : vocabulary.turn_ends) check_id("end-of-turn", token);
  return vocabulary;
}

// Finds the tokens that are matched in the text as a whole, before it is cut into subwords.
class SpecialTokens {
 public:
  struct Match {
    Token token = 0;
    size_t bytes = 0;
    Origin needs = Origin::program;
  };

  void add(std::string_view spelling, Token token, Origin needs) {
    check_spelling(token, spelling, most_special_bytes);
    if (spelling.empty()) return;
    matches_[spelling] = {token, spelling.size(), needs};
    lengths_[static_cast<uint8_t>(spelling[0])].insert(spelling.size());
  }

  // The longest that starts `text` and that its bytes may spell.
  const Match* find(std::string_view text, std::span<const Origin> origins) const {
    for (const size_t length : lengths_[static_cast<uint8_t>(text[0])]) {
      if (length > text.size()) continue;
      const auto found = matches_.find(text.substr(0, length));
      if (found != matches_.end() &&
          std::ranges::min(origins.first(length)) >= found->second.needs) {
        return &found->second;
      }
    }
    return nullptr;
  }

 private:
  std::unordered_map<std::string_view, Match> matches_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // by first byte
};

}  // namespace

struct Tokenizer::Tables {
  Vocabulary vocabulary;
  TokenRoles roles;
  std::unique_ptr<Subwords> subwords;
  SpecialTokens specials;
  std::vector<std::string> pieces;

  explicit Tables(Vocabulary given) : vocabulary(checked(std::move(given))), roles(vocabulary) {
    subwords = vocabulary.algorithm == Vocabulary::Algorithm::byte_level_bpe
                   ? make_byte_level_bpe(vocabulary)
                   : make_sentence_piece(vocabulary);
    pieces.resize(vocabulary.spellings.size());
    for (Token token = 0; token < std::ssize(pieces); ++token) {
      const std::string& spelling = vocabulary.spellings[token];
      switch (vocabulary.kinds[token]) {
        case TokenKind::normal:
        case TokenKind::byte:
          pieces[token] = subwords->bytes_of(token);
          break;
        case TokenKind::user_defined:
          pieces[token] = spelling;
          [[fallthrough]];
        case TokenKind::control:
        case TokenKind::unknown:
          specials.add(spelling, token, roles.writer_of(token));
          break;
        case TokenKind::unused:
          break;
      }
    }
    for (const Token token : roles.markers()) pieces[token] = vocabulary.spellings[token];
  }
};

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : tables_(std::make_unique<Tables>(std::move(vocabulary))) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const Origin origin = options.parse_special ? Origin::program : Origin::user;
  return encode(text, std::vector(text.size(), origin), options.add_bos);
}

std::vector<Token> Tokenizer::encode(std::string_view text, std::span<const Origin> origins,
                                     bool add_bos) const {
  std::vector<Token> tokens;
  size_t plain = 0;  // where the text that is not yet encoded starts
  const auto encode_up_to = [&](size_t end) {
    if (end > plain) tables_->subwords->encode(text.substr(plain, end - plain), tokens);
  };
  for (size_t at = 0; at < text.size();) {
    if (const auto* special = tables_->specials.find(text.substr(at), origins.subspan(at))) {
      encode_up_to(at);
      tokens.push_back(special->token);
      plain = at += special->bytes;
    } else {
      ++at;
    }
  }
  encode_up_to(text.size());

  const std::optional<Token> bos = leading_bos();
  if (add_bos && bos && (tokens.empty() || tokens.front() != *bos)) {
    tokens.insert(tokens.begin(), *bos);
  }
  return tokens;
}

std::string_view Tokenizer::piece(Token token) const {
  return static_cast<size_t>(token) < size() ? tables_->pieces[token] : std::string_view();
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += piece(token);
  return text;
}

bool Tokenizer::ends_turn(Token token) const { return tables_->roles.ends_turn(token); }

const std::set<Token>& Tokenizer::markers() const { return tables_->roles.markers(); }

std::optional<Token> Tokenizer::leading_bos() const {
  const bool used = vocabulary().add_bos.value_or(tables_->subwords->adds_bos_by_default());
  return used ? vocabulary().bos : std::nullopt;
}

const Vocabulary& Tokenizer::vocabulary() const { return tables_->vocabulary; }

}  // namespace spillway
