#pragma once

#include <list>
#include <optional>

#include "engine/sequence.hpp"

namespace spillway {

// What the main model, and any draft model, have computed of one text.
struct Context {
  Sequence main;
  std::optional<Sequence> draft;

  Context fork(size_t length) const;
};

// The contexts of requests that have ended, for later ones that begin alike.
class PrefixCache {
 public:
  void add(Context context);
  // The longest start of `tokens` that is held.
  size_t longest(std::span<const Token> tokens) const;
  // That start. There must be one.
  Context take(std::span<const Token> tokens);

  size_t size() const { return contexts_.size(); }
  void drop_oldest() { contexts_.pop_front(); }

 private:
  std::list<Context> contexts_;  // the most recently used last
};

}  // namespace spillway
