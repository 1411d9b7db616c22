#include "pass/state_stream.hpp"

#include <algorithm>

namespace spillway {

StateStream::StateStream(Device& device, const KvCache& cache)
    : device_(device),
      pool_(cache.pool(StateKind::full)),
      page_bytes_(cache.shape().pages[StateKind::full].bytes()),
      ring_(cache.shape().pages[StateKind::full]),
      buffers_(ring_.buffers),
      tables_(device.kernels),
      selection_(device.kernels),
      arrived_(device.kernels) {}

spw_operand StateStream::in_rows(spw_operand cache) const {
  cache.rows *= ring_.rows_per_page;
  cache.stride = ring_.row_bytes;
  return cache;
}

uint64_t StateStream::first_page(size_t buffer) const {
  return pool_.backed() + buffer * ring_.buffer_pages(pool_.overflow().size());
}

void StateStream::begin_pass(const Pass& pass, const OperationWriter& device,
                             const PassTables& tables, std::span<const StateUse> uses) {
  moved_bytes_ = 0;
  if (uses.empty()) return;
  pass_ = &pass;
  writer_ = &device;
  uses_ = uses;
  used_ = copied_ = 0;
  chosen_by_.reset();
  write_tables(tables);
  advance();
}

// The page in place n of RAM has row n of each buffer.
void StateStream::write_tables(const PassTables& tables) {
  held_.assign(pool_.overflow().size(), false);
  const size_t count = tables.words.size();
  auto* words =
      reinterpret_cast<int32_t*>(tables_.reserve(buffers_.size() * tables.words.size_bytes()));
  for (size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
    const std::span own = buffers_[buffer].words = {words + buffer * count, count};
    std::ranges::copy(tables.words, own.begin());
    const uint64_t first_row = first_page(buffer) * ring_.rows_per_page;
    for (size_t index = 0; index < pass_->feeds.size(); ++index) {
      int32_t word = tables.segments[index].pages;
      for (const Page& page : pass_->feeds[index].sequence->pages(StateKind::full)) {
        if (page.in_ram()) held_[page.place()] = true;
        own[word++] = static_cast<int32_t>(page.in_ram() ? first_row + page.place()
                                                         : page.place() * ring_.rows_per_page);
      }
    }
  }
}

void StateStream::read_selection(const StateUse::Reads& reads) {
  chosen_.assign(held_.size(), false);
  const spw_operand& rows = reads.rows;
  const std::byte* row = selection_.download(rows.data, rows.rows * rows.stride, arrived_);
  arrived_.wait();
  for (const Feed& feed : pass_->feeds) {
    const auto pages = feed.sequence->pages(StateKind::full);
    for (uint64_t token = 0; token < feed.tokens(); ++token, row += rows.stride) {
      for (const int64_t pool : std::span(reinterpret_cast<const int32_t*>(row), rows.columns)) {
        // That of the pool's last slot. The -1 that fills a row is beyond every page.
        const auto index = static_cast<uint64_t>((pool + 1) * reads.pool - 1) / SPW_PAGE_SLOTS;
        if (index < pages.size() && pages[index].in_ram()) chosen_[pages[index].place()] = true;
      }
    }
  }
  chosen_by_ = reads.layer;
}

void StateStream::advance() {
  for (; copied_ < std::min(uses_.size(), used_ + buffers_.size()); ++copied_) {
    const StateUse::Reads& reads = uses_[copied_].reads;
    const bool is_sparse = reads.pages == StateUse::Pages::chosen;
    if (is_sparse && chosen_by_ != reads.layer) return;
    if (reads.pages == StateUse::Pages::none) continue;
    const std::vector<spw_copy> copies = copies_for(copied_, is_sparse ? chosen_ : held_);
    Buffer& buffer = buffer_of(copied_);
    if (!copies.empty()) buffer.filled = device_.link.copy(copies, buffer.used, "KV cache");
  }
}

std::vector<spw_copy> StateStream::copies_for(size_t use, const std::vector<bool>& wanted) {
  const Overflow& ram = pool_.overflow();
  const auto& [offset, bytes, reads] = uses_[use];
  std::byte* const rows = pool_.address(first_page(use % buffers_.size())) + offset;
  std::vector<spw_copy> copies;
  for (uint32_t place = 0; place < wanted.size();) {
    const uint32_t first = place++;
    if (!wanted[first]) continue;
    while (place < wanted.size() && wanted[place] && place % ram.block_places() != 0) ++place;
    copies.push_back(make_copy(SPW_COPY_TO_DEVICE, rows + first * ring_.row_bytes,
                               ram.address(first) + offset, bytes, place - first, ring_.row_bytes,
                               page_bytes_));
    moved_bytes_ += (place - first) * bytes;
  }
  return copies;
}

void StateStream::acquire() {
  if (copied_ == used_) {
    read_selection(uses_[used_].reads);
    advance();
  }
  const Buffer& buffer = buffer_of(used_);
  device_.kernels.copy(SPW_QUEUE_COMPUTE,
                       make_copy(SPW_COPY_TO_DEVICE, writer_->tables(StateKind::full).data,
                                 buffer.words.data(), buffer.words.size_bytes()));
  device_.link.copies().await_in(SPW_QUEUE_COMPUTE, buffer.filled);
}

void StateStream::release() {
  buffer_of(used_++).used = device_.link.uses().add();
  advance();
}

}  // namespace spillway
