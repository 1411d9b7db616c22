#include "pass/pass.hpp"

#include <algorithm>

namespace spillway {

namespace {

uint64_t mask_words(uint64_t branches) { return spw::divide_up(branches, 32); }

// Marks the last `window` of a branch's path, and returns the length of all of it.
int32_t mark_ancestors(std::span<const Branch> branches, int32_t branch, uint64_t window,
                       std::span<int32_t> mask) {
  uint64_t depth = 0;
  for (; branch >= 0; branch = branches[branch].parent, ++depth) {
    if (depth < window) mask[branch / 32] |= static_cast<int32_t>(1U << (branch % 32));
  }
  return static_cast<int32_t>(depth);
}

// The page list and masks of one segment, for one kind of attention.
void fill_words(const Sequence& sequence, const spw_segment& segment, StateKind kind,
                uint64_t window, std::span<int32_t> words) {
  int32_t word = segment.pages;
  for (const Page& page : sequence.pages(kind)) words[word++] = page ? page.place() : 0;
  for (int32_t i = 0; i < segment.token_count && segment.mask_words > 0; ++i) {
    const auto mask = words.subspan(segment.masks + i * segment.mask_words, segment.mask_words);
    std::ranges::fill(mask, 0);
    mark_ancestors(sequence.branches(), segment.first_slot + i - segment.tree_slot, window, mask);
  }
}

}  // namespace

PassShape shape_of(const Pass& pass) {
  PassShape shape{.segments = pass.feeds.size(), .top_k = pass.top_k};
  for (const Feed& feed : pass.feeds) {
    const uint64_t slots = feed.sequence->slots() + feed.earlier + feed.tokens();
    shape.tokens += feed.tokens();
    shape.outputs += feed.outputs();
    shape.slot_bound = std::max(shape.slot_bound, slots);
    shape.table_words +=
        pages_for(slots) +
        feed.tokens() * mask_words(feed.sequence->branches().size() + feed.branches.size());
  }
  return shape.rounded();
}

PageNeeds page_needs(const Pass& pass, const KvCache& cache, uint64_t chunk_tokens) {
  PageNeeds needs{cache.used(), 0};
  for (const Feed& feed : pass.feeds) {
    needs.pages += feed.sequence->pages_to_append(feed.tokens(), feed.checkpoint, chunk_tokens);
    needs.written += feed.sequence->pages_to_write(feed.tokens());
  }
  return needs;
}

std::vector<Pass> cut_into_chunks(const Pass& span, uint64_t chunk_tokens) {
  std::vector<Pass> chunks;
  Pass rest = span;
  for (uint64_t left = shape_of(span).tokens; left > chunk_tokens;) {
    Pass& chunk = chunks.emplace_back();
    uint64_t room = chunk_tokens;
    for (Feed& feed : rest.feeds) {
      const uint64_t count = std::min(room, feed.chain.size() - feed.chain_outputs);
      if (count == 0) continue;
      const uint64_t end = feed.sequence->slots() + feed.earlier + count;
      Feed& part = chunk.feeds.emplace_back(Feed{
          .sequence = feed.sequence, .chain = feed.chain.first(count), .earlier = feed.earlier});
      if (feed.checkpoint <= end) part.checkpoint = std::exchange(feed.checkpoint, 0);
      // The next chunk would have to copy a page that the checkpoint shares, before it is written.
      if (part.checkpoint > end / SPW_PAGE_SLOTS * SPW_PAGE_SLOTS) part.checkpoint = 0;
      feed.chain = feed.chain.subspan(count);
      feed.earlier += count;
      room -= count;
    }
    left -= chunk_tokens - room;
  }
  std::erase_if(rest.feeds, [](const Feed& feed) { return feed.tokens() == 0; });
  chunks.push_back(std::move(rest));
  return chunks;
}

void fill_tables(const Pass& pass, const KvShape& kv, const PassTables& tables) {
  int32_t token = 0;
  size_t output = 0;
  size_t word = 0;
  for (size_t index = 0; index < pass.feeds.size(); ++index) {
    const Feed& feed = pass.feeds[index];
    const Sequence& sequence = *feed.sequence;
    const auto branches = sequence.branches();
    const auto length = static_cast<int32_t>(sequence.chain().size());
    spw_segment& segment = tables.segments[index];
    segment = {.first_token = token,
               .token_count = static_cast<int32_t>(feed.tokens()),
               .first_slot = static_cast<int32_t>(sequence.slots() - feed.tokens()),
               .pages = static_cast<int32_t>(word),
               .tree_slot = branches.empty() ? INT32_MAX : length,
               .masks = static_cast<int32_t>(word + pages_for(sequence.slots())),
               .mask_words = static_cast<int32_t>(mask_words(branches.size()))};
    word = segment.masks + feed.tokens() * segment.mask_words;
    fill_words(sequence, segment, StateKind::full, UINT64_MAX, tables.words);
    if (kv.has(StateKind::windowed)) {
      fill_words(sequence, segment, StateKind::windowed, kv.window, tables.window_words);
    }
    tables.recurrences[index] = sequence.recurrence();
    tables.recurrences[index].first_token = token;

    for (int32_t i = 0; i < segment.token_count; ++i, ++token) {
      const int32_t slot = segment.first_slot + i;
      const bool in_chain = slot < length;
      tables.tokens[token] = in_chain ? sequence.chain()[slot] : branches[slot - length].token;
      tables.positions[token] =
          in_chain ? slot : length - 1 + mark_ancestors(branches, slot - length, 0, {});
      if (i + feed.outputs() >= feed.tokens()) tables.outputs[output++] = token;
    }
  }
}

}  // namespace spillway
