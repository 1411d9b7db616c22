#include "grammar/matcher.hpp"

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "grammar/mask_cache.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

using grammar::Parser;

constexpr size_t most_cache_bytes = size_t{32} << 20U;
constexpr size_t most_forced_bytes = 1024;

void check_named_tokens(const grammar::Program& program, const TokenIndex& tokens) {
  for (const grammar::Instruction& instruction : program.code) {
    if (instruction.kind != grammar::Instruction::Kind::token) continue;
    const auto token = static_cast<Token>(instruction.operand);
    if (instruction.operand >= tokens.texts.size()) {
      refuse("the grammar names token {}, but the vocabulary has {}.", token, tokens.texts.size());
    }
    if (valid_utf8_bytes(tokens.texts[token]) != tokens.texts[token].size()) {
      refuse("the grammar names token {}, which is only part of a character.", token);
    }
  }
}

Parser::State after_text(Parser& parser, Parser::State state, std::string_view bytes) {
  for (const char byte : bytes) state = parser.after_byte(state, static_cast<uint8_t>(byte));
  return state;
}

bool is_continuation(int byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

struct Matcher::Cache {
  Cache(const grammar::Program& program, const TokenIndex& tokens)
      : parser(program), masks(parser, tokens) {}

  // For each call of a matcher.
  std::unique_lock<std::mutex> enter() {
    std::unique_lock lock(mutex);
    parser.renew_budget();
    return lock;
  }
  size_t memory_bytes() const { return parser.memory_bytes() + masks.memory_bytes(); }

  std::mutex mutex;
  Parser parser;
  grammar::MaskCache masks;
};

struct Matcher::Compiled {
  std::shared_ptr<Cache> cache_after(const std::shared_ptr<Cache>& full) {
    const std::lock_guard lock(mutex);
    if (newest == full) newest = std::make_shared<Cache>(program, *tokens);
    return newest;
  }

  grammar::Program program;
  std::shared_ptr<const TokenIndex> tokens;
  std::mutex mutex;
  std::shared_ptr<Cache> newest;
};

Matcher::Matcher(const Grammar& grammar, std::shared_ptr<const TokenIndex> tokens)
    : compiled_(std::make_shared<Compiled>()) {
  compiled_->program = grammar::compile(grammar);
  compiled_->tokens = std::move(tokens);
  check_named_tokens(compiled_->program, *compiled_->tokens);
  cache_ = compiled_->newest = std::make_shared<Cache>(compiled_->program, *compiled_->tokens);
  state_ = cache_->parser.start();
}

// A cache only grows. Matchers leave a full one as they advance, and the last to leave frees it.
void Matcher::renew_full_cache() {
  const std::shared_ptr<Cache> old = cache_;
  const auto old_lock = old->enter();
  if (old->memory_bytes() <= most_cache_bytes) return;
  const std::shared_ptr<Cache> newer = compiled_->cache_after(old);
  const auto newer_lock = newer->enter();  // always after the older one's
  Parser& parser = newer->parser;
  const size_t before = parser.memory_bytes();
  const Parser::State state = parser.adopt(old->parser, state_);
  if (parser.memory_bytes() - before > most_cache_bytes / 2) {
    refuse("the grammar is too ambiguous to follow, or the text nests too deeply. Simplify it.");
  }
  state_ = state;
  cache_ = newer;
}

bool Matcher::accept(Token token) {
  const TokenIndex& tokens = *compiled_->tokens;
  if (static_cast<size_t>(token) >= tokens.texts.size()) return false;
  renew_full_cache();
  const auto lock = cache_->enter();
  Parser& parser = cache_->parser;
  Parser::State next = parser.after_named_token(state_, token);
  if (!tokens.texts[token].empty()) {
    next = parser.either(next, after_text(parser, state_, tokens.texts[token]));
  } else if (parser.can_end(state_) && std::ranges::binary_search(tokens.turn_ends, token)) {
    next = parser.ended();
  }
  if (next != Parser::rejected) state_ = next;
  return next != Parser::rejected;
}

bool Matcher::accept_text(std::string_view bytes) {
  // The limits on work and memory are for about a token at a time.
  constexpr size_t step_bytes = 16;
  Matcher ahead = *this;
  for (size_t at = 0; at < bytes.size(); at += step_bytes) {
    ahead.renew_full_cache();
    const auto lock = ahead.cache_->enter();
    ahead.state_ = after_text(ahead.cache_->parser, ahead.state_, bytes.substr(at, step_bytes));
    if (ahead.state_ == Parser::rejected) return false;
  }
  *this = std::move(ahead);
  return true;
}

void Matcher::fill_mask(std::span<uint32_t> mask) const {
  const auto lock = cache_->enter();
  const std::vector<uint32_t>& known = cache_->masks.mask_of(state_);
  if (mask.size() < known.size()) {
    fail("a mask has {} words, but the vocabulary needs {}.", mask.size(), known.size());
  }
  std::fill(std::ranges::copy(known, mask.begin()).out, mask.end(), 0);
}

bool Matcher::can_end() const {
  const auto lock = cache_->enter();
  return cache_->parser.can_end(state_);
}

bool Matcher::must_end() const {
  const auto lock = cache_->enter();
  return cache_->parser.next_bytes(state_).empty() && cache_->parser.named_tokens(state_).empty();
}

std::string Matcher::forced_text() const {
  const auto lock = cache_->enter();
  Parser& parser = cache_->parser;
  std::string text;
  size_t whole_bytes = 0;
  for (Parser::State state = state_;;) {
    const Parser::ByteSpan next = parser.next_bytes(state);
    if (!is_continuation(next.first)) whole_bytes = text.size();
    if (next.first != next.last || parser.can_end(state) || text.size() == most_forced_bytes ||
        !parser.named_tokens(state).empty()) {
      return text.substr(0, whole_bytes);
    }
    text += static_cast<char>(next.first);
    state = parser.after_byte(state, static_cast<uint8_t>(next.first));
  }
}

std::optional<Token> Matcher::forced_token() const {
  const auto lock = cache_->enter();
  const Parser& parser = cache_->parser;
  if (parser.can_end(state_) || !parser.next_bytes(state_).empty()) return std::nullopt;
  const std::vector<Token> named = parser.named_tokens(state_);
  return named.size() == 1 ? std::optional(named[0]) : std::nullopt;
}

}  // namespace spillway
