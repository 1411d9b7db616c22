#include "state/prefix_cache.hpp"

#include <algorithm>
#include <map>

namespace spillway {

namespace {

constexpr size_t most_contexts = 64;

}  // namespace

Context Context::fork(size_t length) const {
  Context copy{main.fork(length)};
  if (draft) copy.draft = draft->fork(length);
  return copy;
}

void PrefixCache::add(const std::string& scope, Context context) {
  const auto chain = context.main.chain();
  if (chain.empty()) return;
  if (context.draft) context.draft->truncate(chain.size());
  entries_.remove_if([&](const Entry& held) {
    const auto held_chain = held.context.main.chain();
    return held.scope == scope && common_prefix(held_chain, chain) == held_chain.size();
  });
  entries_.push_back({scope, std::move(context)});
  if (entries_.size() > most_contexts) drop_oldest_of_largest_scope();
}

// So that one client's many choices do not push out the conversations of the others.
void PrefixCache::drop_oldest_of_largest_scope() {
  std::map<std::string_view, size_t> counts;
  for (const Entry& held : entries_) ++counts[held.scope];
  entries_.erase(std::ranges::max_element(entries_, {},
                                          [&](const Entry& held) { return counts[held.scope]; }));
}

size_t PrefixCache::longest(const std::string& scope, std::span<const Token> tokens) const {
  size_t length = 0;
  for (const Entry& held : entries_) {
    if (held.scope == scope) length = std::max(length, held.context.reusable(tokens));
  }
  return length;
}

size_t PrefixCache::longest_text(const std::string& scope, std::span<const Token> tokens) const {
  size_t length = 0;
  for (const Entry& held : entries_) {
    if (held.scope != scope) continue;
    length = std::max(length, common_prefix(held.context.main.chain(), tokens));
  }
  return length;
}

Context PrefixCache::take(const std::string& scope, std::span<const Token> tokens) {
  const auto shared = [&](const Entry& held) {
    return held.scope == scope ? held.context.reusable(tokens) : 0;
  };
  const auto best = std::ranges::max_element(entries_, {}, shared);
  Context taken = best->context.fork(shared(*best));
  const size_t whole = best->context.main.chain().size();
  if (taken.main.chain().size() == whole) {
    entries_.erase(best);
  } else if (2 * taken.main.chain().size() > whole) {
    entries_.splice(entries_.end(), entries_, best);
  }
  return taken;
}

}  // namespace spillway
