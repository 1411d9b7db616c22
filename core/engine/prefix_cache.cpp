#include "engine/prefix_cache.hpp"

#include <algorithm>

namespace spillway {

namespace {

constexpr size_t most_contexts = 64;

}  // namespace

Context Context::fork(size_t length) const {
  Context copy{main.fork(length)};
  if (draft) copy.draft = draft->fork(length);
  return copy;
}

void PrefixCache::add(Context context) {
  const auto chain = context.main.chain();
  if (chain.empty()) return;
  if (context.draft) context.draft->truncate(chain.size());
  contexts_.remove_if([&](const Context& held) {
    return common_prefix(held.main.chain(), chain) == held.main.chain().size();
  });
  contexts_.push_back(std::move(context));
  if (contexts_.size() > most_contexts) drop_oldest();
}

size_t PrefixCache::longest(std::span<const Token> tokens) const {
  size_t length = 0;
  for (const Context& held : contexts_) length = std::max(length, held.reusable(tokens));
  return length;
}

size_t PrefixCache::longest_text(std::span<const Token> tokens) const {
  size_t length = 0;
  for (const Context& held : contexts_) {
    length = std::max(length, common_prefix(held.main.chain(), tokens));
  }
  return length;
}

Context PrefixCache::take(std::span<const Token> tokens) {
  const auto shared = [&](const Context& held) { return held.reusable(tokens); };
  const auto best = std::ranges::max_element(contexts_, {}, shared);
  Context taken = best->fork(shared(*best));
  if (taken.main.chain().size() == best->main.chain().size()) {
    contexts_.erase(best);
  } else if (2 * taken.main.chain().size() > best->main.chain().size()) {
    contexts_.splice(contexts_.end(), contexts_, best);
  }
  return taken;
}

}  // namespace spillway
