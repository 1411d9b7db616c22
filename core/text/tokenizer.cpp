#include "text/tokenizer.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "text/special_tokens.hpp"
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
  if (!vocabulary.rules.empty()) check_length("rules", vocabulary.rules.size());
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
  check_id("trailing", vocabulary.trailing);
  check_id("unknown", vocabulary.unknown);
  for (const Token token : vocabulary.turn_ends) check_id("end-of-turn", token);
  return vocabulary;
}

}  // namespace

struct Tokenizer::Tables {
  Vocabulary vocabulary;
  TokenRoles roles;
  std::unique_ptr<Subwords> subwords;
  Normalizer normalizer;
  SpecialTokens specials;
  SpecialTokens normalized_specials;
  std::vector<std::string> pieces;

  explicit Tables(Vocabulary given) : vocabulary(checked(std::move(given))), roles(vocabulary) {
    // A user's text must not merge into a token that it may not spell.
    for (Token token = 0; token < std::ssize(vocabulary.rules); ++token) {
      if (roles.writer_of(token) != Origin::user) vocabulary.rules[token].subword = false;
    }
    subwords = vocabulary.algorithm == Vocabulary::Algorithm::byte_level_bpe
                   ? make_byte_level_bpe(vocabulary)
                   : make_sentence_piece(vocabulary);
    normalizer = subwords->normalizer();
    pieces.resize(vocabulary.spellings.size());
    for (Token token = 0; token < std::ssize(pieces); ++token) {
      switch (vocabulary.kinds[token]) {
        case TokenKind::normal:
        case TokenKind::byte:
          pieces[token] = subwords->bytes_of(token);
          break;
        case TokenKind::user_defined:
          pieces[token] = vocabulary.rules_of(token).subword ? subwords->bytes_of(token)
                                                             : vocabulary.spellings[token];
          [[fallthrough]];
        case TokenKind::control:
        case TokenKind::unknown:
          add_special(token);
          break;
        case TokenKind::unused:
          break;
      }
    }
    for (const Token token : roles.markers()) pieces[token] = vocabulary.spellings[token];
  }

  void add_special(Token token) {
    const std::string& spelling = vocabulary.spellings[token];
    check_spelling(token, spelling, most_special_bytes);
    if (spelling.empty()) return;
    SpecialTokens::Entry entry{token, roles.writer_of(token), vocabulary.rules_of(token)};
    if (!entry.rules.normalized) return specials.add(spelling, entry);
    entry.prefix_bytes = normalizer.prefixes ? space_mark.size() : 0;
    normalized_specials.add(normalizer.apply(spelling), entry);
  }

  // Of the text between two special tokens that are not normalised.
  void encode_stretch(std::string_view text, std::span<const Origin> origins,
                      std::vector<Token>& tokens) const {
    const std::string normalized = normalizer.apply(text);
    if (normalized_specials.empty()) return subwords->encode(normalized, tokens);
    normalized_specials.split(
        normalized, normalizer.origins_after(text, origins), tokens,
        [&](auto plain, auto /*origins*/) { subwords->encode(plain, tokens); });
  }
};

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : tables_(std::make_unique<Tables>(std::move(vocabulary))) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const Origin origin = options.parse_special ? Origin::program : Origin::user;
  std::vector<Token> tokens = encode(text, std::vector(text.size(), origin), options.add_bos);
  if (options.add_bos && vocabulary().trailing) tokens.push_back(*vocabulary().trailing);
  return tokens;
}

std::vector<Token> Tokenizer::encode(std::string_view text, std::span<const Origin> origins,
                                     bool add_bos) const {
  std::vector<Token> tokens;
  tables_->specials.split(text, origins, tokens, [&](auto stretch, auto its_origins) {
    tables_->encode_stretch(stretch, its_origins, tokens);
  });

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
