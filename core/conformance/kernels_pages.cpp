#include "conformance/kernels_pages.hpp"

#include <algorithm>
#include <numeric>

#include "spillway/formats.hpp"

namespace spillway::conformance {

std::string PagedCache::Pass::describe() const {
  std::string text = "segments";
  for (const spw_segment& segment : segments) {
    text += fmt::format(" ({} {} from slot {})", segment.token_count,
                        segment.mask_words > 0 ? "nodes" : "tokens", segment.first_slot);
  }
  return text;
}

PagedCache::PagedCache(Rig& rig, Random& random, const CacheShape& shape, size_t sequences,
                       uint64_t most_slots)
    : rig_(rig), shape_(shape), sequences_(sequences) {
  const uint64_t pages_each = spw::divide_up(most_slots, SPW_PAGE_SLOTS);
  std::vector<int32_t> pages(sequences * pages_each + 2);
  std::iota(pages.begin(), pages.end(), 0);
  for (size_t i = 1; i < pages.size(); ++i) std::swap(pages[i], pages[random.below(i + 1)]);
  for (size_t i = 0; i < sequences * pages_each; ++i) {
    sequences_[i % sequences].pages.push_back(pages[i]);
  }
  unused_page_ = pages.back();
  cache_ = rig.place(
      {nullptr, pages.size(), SPW_PAGE_SLOTS, SPW_PAGE_SLOTS * shape.slot_bytes, shape.type},
      shape.layout, 16);
}

PagedCache::Pass PagedCache::add_pass(const std::vector<Step>& steps) {
  Pass pass;
  for (const Step& step : steps) add_step(step, pass);
  return pass;
}

void PagedCache::append_operands(const Pass& pass, std::vector<spw_operand>& operands) {
  operands.insert(operands.end(), {cache_, rig_.place(spw::integers(nullptr, pass.tokens.size())),
                                   rig_.place(spw::integers(nullptr, pass.segments.size(), 8)),
                                   rig_.place(spw::integers(nullptr, pass.tables.size() + 64))});
}

void PagedCache::append_cache_and_tables(const Pass& pass, std::vector<spw_operand>& operands) {
  operands.insert(operands.end(), {cache_, rig_.place(spw::integers(nullptr, pass.tables.size()))});
}

spw_attribute PagedCache::slot_bound() const {
  return {"slot_bound", static_cast<double>(sequences_[0].pages.size() * SPW_PAGE_SLOTS)};
}

void PagedCache::submit(const std::string& what, const Rig::Run& run, size_t cache,
                        const Pass& pass) {
  const std::vector<spw_operand>& operands = run.operations.back().operands;
  rig_.write(operands[cache + 1].data, pass.positions);
  rig_.write(operands[cache + 2].data, pass.segments);
  rig_.write(operands[cache + 3].data, pass.tables);
  watch(what, pass, [&] { rig_.submit(run); });
}

void PagedCache::watch(const std::string& what, const Pass& pass,
                       const std::function<void()>& work) {
  std::vector<uint8_t> whole = rig_.read(cache_.data, cache_.rows * cache_.stride);
  std::vector<uint8_t> shown = shape_.hides_unseen ? with_unseen_hidden(whole, pass) : whole;
  if (shape_.hides_unseen) rig_.write(cache_.data, shown);
  work();

  const std::vector<uint8_t> after = rig_.read(cache_.data, whole.size());
  for (const Token& token : pass.tokens) {
    for (int32_t back = 0; back < token.stored_slots; ++back) {
      const uint64_t offset = slot_offset(*token.sequence, token.slot - back);
      std::copy_n(&after[offset], shape_.slot_bytes, &shown[offset]);
      std::copy_n(&after[offset], shape_.slot_bytes, &whole[offset]);
    }
  }
  expect_same_bytes(what + ": the cache outside the tokens' slots", after, shown);
  if (shape_.hides_unseen) rig_.write(cache_.data, whole);
}

std::vector<uint8_t> PagedCache::read_slot(const Token& token) {
  return rig_.read(static_cast<uint8_t*>(cache_.data) + slot_offset(*token.sequence, token.slot),
                   shape_.slot_bytes);
}

void PagedCache::keep_path(size_t index, int32_t node) {
  Sequence& sequence = sequences_[index];
  const int32_t trunk = sequence.trunk();
  std::vector<int32_t> path;
  for (; node >= 0; node = sequence.parents[node]) path.insert(path.begin(), trunk + node);
  auto* cache = static_cast<uint8_t*>(cache_.data);
  int32_t end = trunk;
  for (const int32_t slot : path) {
    if (slot != end) {
      rig_.copy(SPW_COPY_WITHIN_DEVICE, cache + slot_offset(sequence, end),
                cache + slot_offset(sequence, slot), shape_.slot_bytes);
      sequence.slots[end] = sequence.slots[slot];
    }
    ++end;
  }
  sequence.slots.resize(end);
  sequence.parents.clear();
}

// No later token has a position below the trunk's length.
void PagedCache::drop_old_slots(Sequence& sequence) {
  const int32_t end = sequence.trunk() - shape_.window + 1;
  for (int32_t& first = sequence.dropped; first < end;) {
    const int32_t count = std::min(end - first, SPW_PAGE_SLOTS - first % SPW_PAGE_SLOTS);
    rig_.write(static_cast<uint8_t*>(cache_.data) + slot_offset(sequence, first),
               std::vector<uint8_t>(count * shape_.slot_bytes, poison));
    first += count;
    if (first % SPW_PAGE_SLOTS == 0) sequence.pages[first / SPW_PAGE_SLOTS - 1] = unused_page_;
  }
}

void PagedCache::add_step(const Step& step, Pass& pass) {
  Sequence& sequence = sequences_[step.sequence];
  if (shape_.window > 0) drop_old_slots(sequence);
  const bool tree = !step.parents.empty();
  const int32_t trunk = sequence.trunk();
  const auto nodes = sequence.parents.size() + step.parents.size();
  const spw_segment segment{static_cast<int32_t>(pass.tokens.size()),
                            step.tokens,
                            static_cast<int32_t>(sequence.slots.size()),
                            static_cast<int32_t>(pass.tables.size()),
                            tree ? trunk : INT32_MAX,
                            static_cast<int32_t>(pass.tables.size() + sequence.pages.size()),
                            static_cast<int32_t>(spw::divide_up(nodes, 32)),
                            0};
  pass.segments.push_back(segment);
  pass.tables.insert(pass.tables.end(), sequence.pages.begin(), sequence.pages.end());
  pass.tables.resize(pass.tables.size() + step.tokens * segment.mask_words);
  for (int32_t i = 0; i < step.tokens; ++i) {
    std::vector<int32_t> visible(tree ? trunk : segment.first_slot + i + 1);
    std::iota(visible.begin(), visible.end(), 0);
    if (tree) sequence.parents.push_back(step.parents[i]);
    for (auto node = static_cast<int32_t>(sequence.parents.size()) - 1; node >= 0;
         node = sequence.parents[node]) {
      visible.insert(visible.begin() + trunk, trunk + node);
    }
    pass.positions.push_back(shape_.first_position + static_cast<int32_t>(visible.size()) - 1);
    if (shape_.window > 0 && std::ssize(visible) > shape_.window) {
      visible.erase(visible.begin(), visible.end() - shape_.window);
    }
    for (const int32_t slot : visible) {
      if (slot < segment.tree_slot) continue;
      const int32_t node = slot - trunk;
      pass.tables[segment.masks + i * segment.mask_words + node / 32] |= 1 << node % 32;
    }
    sequence.slots.push_back(token_count_++);
    pass.tokens.push_back({&sequence, segment.first_slot + i, std::move(visible)});
  }
}

uint64_t PagedCache::slot_offset(const Sequence& sequence, int32_t slot) const {
  return sequence.pages.at(slot / SPW_PAGE_SLOTS) * cache_.stride +
         slot % SPW_PAGE_SLOTS * shape_.slot_bytes;
}

std::vector<uint8_t> PagedCache::with_unseen_hidden(const std::vector<uint8_t>& bytes,
                                                    const Pass& pass) const {
  std::vector<uint8_t> shown(bytes.size(), poison);
  for (const spw_segment& segment : pass.segments) {
    const auto tokens = std::span(pass.tokens).subspan(segment.first_token, segment.token_count);
    std::vector<bool> seen(segment.first_slot + segment.token_count);
    for (const Token& token : tokens) {
      for (const int32_t slot : token.visible) seen[slot] = true;
    }
    const int32_t filled =
        segment.first_slot + (tokens[0].stored_slots == 0 ? segment.token_count : 0);
    for (int32_t slot = 0; slot < filled; ++slot) {
      const uint64_t offset = slot_offset(*tokens[0].sequence, slot);
      if (seen[slot]) std::copy_n(&bytes[offset], shape_.slot_bytes, &shown[offset]);
    }
  }
  return shown;
}

Table<int32_t> select_slots(Random& random, PagedCache::Pass& pass, uint64_t most) {
  Table<int32_t> selection(pass.tokens.size(), most);
  std::ranges::fill(selection.values, -1);
  for (size_t t = 0; t < pass.tokens.size(); ++t) {
    std::vector<int32_t>& visible = pass.tokens[t].visible;
    uint64_t count = std::min<uint64_t>(most, visible.size());
    if (count > 0 && random.below(4) == 0) count = 1 + random.below(count);
    for (uint64_t i = 0; i < count; ++i) {
      std::swap(visible[i], visible[i + random.below(visible.size() - i)]);
    }
    visible.resize(count);
    std::ranges::sort(visible);
    std::ranges::copy(visible, selection[t]);
  }
  return selection;
}

Table<int32_t> select_slots(Random& random, PagedCache::Pass& pass,
                            std::span<PagedCache::Pass> views, uint64_t most) {
  Table<int32_t> selection(pass.tokens.size(), views.size() * most);
  for (PagedCache::Token& token : pass.tokens) token.visible.clear();
  for (size_t view = 0; view < views.size(); ++view) {
    const Table<int32_t> part = select_slots(random, views[view], most);
    for (size_t t = 0; t < pass.tokens.size(); ++t) {
      std::copy_n(part[t], most, selection[t] + view * most);
      std::vector<int32_t> either;
      std::ranges::set_union(pass.tokens[t].visible, views[view].tokens[t].visible,
                             std::back_inserter(either));
      pass.tokens[t].visible = std::move(either);
    }
  }
  return selection;
}

}  // namespace spillway::conformance
