#include "state/prefix_cache.hpp"

#include <algorithm>
#include <set>

namespace spillway {

// Of the pages of one text. It hashes only as far as it is asked.
class PrefixCache::Keys {
 public:
  Keys(const PrefixHash& model, const std::string& scope, std::span<const Token> tokens)
      : tokens_(tokens), prefixes_{hash_after(model, std::as_bytes(std::span(scope)))} {}

  // Of the page with that index, in a sequence of the first `length` tokens.
  KeyedPage page(StateKind kind, size_t index, size_t length) {
    while (prefixes_.size() <= index) {
      const auto whole = tokens_.subspan((prefixes_.size() - 1) * SPW_PAGE_SLOTS, SPW_PAGE_SLOTS);
      prefixes_.push_back(hash_after(prefixes_.back(), std::as_bytes(whole)));
    }
    const size_t start = index * SPW_PAGE_SLOTS;
    const auto own = tokens_.subspan(start, std::min<size_t>(length - start, SPW_PAGE_SLOTS));
    return {{prefixes_[index], kind, {own.begin(), own.end()}}, index};
  }
  KeyedPage state(size_t length) {
    return page(StateKind::recurrent, pages_for(length) - 1, length);
  }

 private:
  std::span<const Token> tokens_;
  std::vector<PrefixHash> prefixes_;
};

void PrefixCache::add(const std::string& scope, const Sequence& sequence) {
  const size_t length = sequence.chain().size();
  if (length == 0) return;
  Keys keys(model_, scope, sequence.chain());
  std::vector<KeyedPage> pages;
  for (const StateKind kind : {StateKind::full, StateKind::windowed}) {
    const auto held = sequence.pages(kind);
    for (size_t index = 0; index < held.size(); ++index) {
      if (held[index]) pages.emplace_back(keys.page(kind, index, length)).page = held[index];
    }
  }
  if (sequence.state()) {
    KeyedPage& state = pages.emplace_back(keys.state(length));
    state.page = sequence.state();
    state.logged = sequence.logged();
  }
  store_.add(cache_, pages);
}

size_t PrefixCache::match_full_pages(Keys& keys, size_t length,
                                     std::vector<KeyedPage>& pages) const {
  for (size_t index = 0; index < pages_for(length); ++index) {
    const PageKey wanted = keys.page(StateKind::full, index, length).key;
    const size_t common =
        wanted.common_tokens(pages.emplace_back(KeyedPage{store_.nearest(wanted), index}).key);
    if (common < SPW_PAGE_SLOTS) return index * SPW_PAGE_SLOTS + common;
  }
  return length;
}

size_t PrefixCache::last_state(Keys& keys, size_t length) const {
  for (size_t index = pages_for(length); index-- > 0;) {
    const size_t tokens = store_.longest_exact(keys.page(StateKind::recurrent, index, length).key);
    if (tokens > 0) return index * SPW_PAGE_SLOTS + tokens;
  }
  return 0;
}

// Returns `length` if the whole window is there, and otherwise the next length worth trying.
size_t PrefixCache::match_window(Keys& keys, size_t length, std::vector<KeyedPage>& pages) const {
  const size_t first = first_window_page(cache_.shape(), length);
  for (size_t index = pages_for(length); index-- > first;) {
    const PageKey wanted = keys.page(StateKind::windowed, index, length).key;
    const size_t common =
        wanted.common_tokens(pages.emplace_back(KeyedPage{store_.nearest(wanted), index}).key);
    if (common < wanted.tokens.size()) return index * SPW_PAGE_SLOTS + common;
  }
  return length;
}

PrefixCache::Match PrefixCache::find(const std::string& scope,
                                     std::span<const Token> tokens) const {
  const KvShape& shape = cache_.shape();
  Keys keys(model_, scope, tokens);
  Match match{tokens.size()};
  if (shape.has(StateKind::full)) {
    match.seen = match.length = match_full_pages(keys, match.length, match.pages);
  }
  std::vector<KeyedPage> window;
  for (size_t tried = SIZE_MAX; match.length < tried;) {
    if (shape.has(StateKind::recurrent)) match.length = last_state(keys, match.length);
    tried = match.length;
    window.clear();
    if (shape.has(StateKind::windowed)) match.length = match_window(keys, match.length, window);
  }
  match.pages.resize(std::min(match.pages.size(), pages_for(match.length)));
  match.pages.insert(match.pages.end(), window.begin(), window.end());
  if (shape.has(StateKind::recurrent) && match.length > 0) {
    match.pages.push_back(keys.state(match.length));
  }
  return match;
}

std::optional<PrefixCache::Taken> PrefixCache::take(const std::string& scope,
                                                    std::span<const Token> tokens,
                                                    const MakeRoom& make_room) {
  for (std::set<PageKey> failed;;) {
    Match match = find(scope, tokens);
    store_.hold(match.pages);
    PageCounts missing;
    for (const KeyedPage& page : match.pages) missing[page.key.kind] += page.page ? 0 : 1;
    if (missing != PageCounts{} && !make_room(missing)) return std::nullopt;
    const KeyedPage* const lost = store_.load(cache_, match.pages);
    if (lost == nullptr) return assemble(tokens.first(match.length), match.pages);
    // The store forgets a page that is lost, unless it had no RAM to read it into.
    if (!failed.insert(lost->key).second) tokens = tokens.first(lost->index * SPW_PAGE_SLOTS);
  }
}

// A token counts for the slowest tier that any of its pages came from. One that has no page of its
// own lives on in the window or the recurrent state.
PrefixCache::Taken PrefixCache::assemble(std::span<const Token> chain,
                                         std::span<KeyedPage> pages) const {
  const KvShape& shape = cache_.shape();
  const size_t count = pages_for(chain.size());
  std::vector<Page> full(shape.has(StateKind::full) ? count : 0);
  std::vector<Page> window(shape.has(StateKind::windowed) ? count : 0);
  KeyedPage state;
  std::vector<Tier> tiers(count, Tier::device);
  for (KeyedPage& page : pages) {
    tiers[page.index] = std::max(tiers[page.index], page.tier);
    if (page.key.kind == StateKind::recurrent) {
      state = page;
    } else {
      (page.key.kind == StateKind::full ? full : window)[page.index] = page.page;
    }
  }
  if (full.empty() && count > 0) tiers.assign(count, std::ranges::max(tiers));
  Taken taken{{cache_, chain, std::move(full), std::move(window), state.page, state.logged}};
  for (size_t index = 0; index < count; ++index) {
    taken.tokens[tiers[index]] +=
        std::min<size_t>(chain.size() - index * SPW_PAGE_SLOTS, SPW_PAGE_SLOTS);
  }
  return taken;
}

}  // namespace spillway
