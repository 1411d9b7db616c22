#pragma once

#include <list>
#include <optional>

#include "engine/sequence.hpp"

namespace spillway {

// What the main model, and any draft model, have computed of one text.
struct Context {
  Sequence main;
  std::optional<Sequence> draft;

  // How many of the first tokens it can spare the main model.
  size_t reusable(std::span<const Token> tokens) const {
    return main.resumable(common_prefix(main.chain(), tokens));
  }
  Context fork(size_t length) const;
};

// The contexts of requests that have ended, for later ones that begin alike.
class PrefixCache {
 public:
  void add(Context context);
  // The longest start of `tokens` that is held.
  size_t longest(std::span<const Token> tokens) const;
  // The longest that was once computed. It is longer where a model has forgotten its state there.
  size_t longest_text(std::span<const Token> tokens) const;
  // The one that is held. There must be one.
  Context take(std::span<const Token> tokens);

  size_t size() const { return contexts_.size(); }
  void drop_oldest() { contexts_.pop_front(); }

 private:
  std::list<Context> contexts_;  // the most recently used last
};

}  // namespace spillway
