// What one model has computed, for later requests of the same scope that begin alike.
#pragma once

#include <string>

#include "state/page_store.hpp"
#include "state/sequence.hpp"

namespace spillway {

class PrefixCache {
 public:
  // `model` is a hash of all that the state depends on besides the tokens.
  PrefixCache(PageStore& store, KvCache& cache, const PrefixHash& model)
      : store_(store), cache_(cache), model_(model) {}

  // A later request can go on from its end, and from any start of it that needs no other window or
  // recurrent state. It may have no branches.
  void add(const std::string& scope, const Sequence& sequence);

  struct Match {
    size_t length = 0;  // the longest start of the tokens that a sequence can go on from
    // The longest that was once computed. It is longer where a sliding-window or recurrent layer
    // has no state there.
    size_t seen = 0;
    std::vector<KeyedPage> pages;
  };
  Match find(const std::string& scope, std::span<const Token> tokens) const;
  // See PageStore.
  std::shared_future<void> prefetch(Match match) { return store_.prefetch(cache_, match.pages); }

  struct Taken {
    Sequence sequence;
    Per<Tier, 3> tokens;  // by where they lay
  };
  // Gives the KV cache so many free pages, or says that it cannot.
  using MakeRoom = std::function<bool(const PageCounts&)>;
  // Brings the longest match that proves sound to the device. Empty if there is no room for it.
  std::optional<Taken> take(const std::string& scope, std::span<const Token> tokens,
                            const MakeRoom& make_room);

 private:
  class Keys;

  size_t match_full_pages(Keys& keys, size_t length, std::vector<KeyedPage>& pages) const;
  size_t last_state(Keys& keys, size_t length) const;
  size_t match_window(Keys& keys, size_t length, std::vector<KeyedPage>& pages) const;
  Taken assemble(std::span<const Token> chain, std::span<KeyedPage> pages) const;

  PageStore& store_;
  KvCache& cache_;
  PrefixHash model_;
};

}  // namespace spillway
