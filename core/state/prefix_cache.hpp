#pragma once

#include <list>
#include <optional>
#include <string>

#include "state/sequence.hpp"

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

// The contexts of requests that have ended, for later ones of the same scope that begin alike.
class PrefixCache {
 public:
  void add(const std::string& scope, Context context);
  // The longest start of `tokens` that is held.
  size_t longest(const std::string& scope, std::span<const Token> tokens) const;
  // The longest that was once computed. It is longer where a sliding-window or recurrent layer no
  // longer has its state there.
  size_t longest_text(const std::string& scope, std::span<const Token> tokens) const;
  // The one that is held. There must be one.
  Context take(const std::string& scope, std::span<const Token> tokens);

  size_t size() const { return entries_.size(); }
  void drop_oldest() { entries_.pop_front(); }

 private:
  struct Entry {
    std::string scope;
    Context context;
  };

  void drop_oldest_of_largest_scope();

  std::list<Entry> entries_;  // the most recently used last
};

}  // namespace spillway
