// Brings the pages that have overflowed to RAM past attention, a layer's part at a time. They are
// only read, since a pass first fetches the pages that it writes.
#pragma once

#include "pass/pass_inputs.hpp"

namespace spillway {

// The part that one operation reads of the pages of full attention.
struct StateUse {
  enum class Pages { all, chosen, none };
  struct Reads {
    Pages pages = Pages::all;
    // Where they are chosen: by the indexer of this layer, whose rows number pools of slots.
    uint32_t layer = 0;
    spw_operand rows{};
    uint32_t pool = 1;
  };

  uint64_t offset = 0;
  uint64_t bytes = 0;
  Reads reads;
};

class StateStream {
 public:
  StateStream(Device& device, const KvCache& cache);

  // The cache operand of an operation that is given to `acquire`.
  spw_operand in_rows(spw_operand cache) const;

  // After the inputs are uploaded. The first parts start at once, and so does each later one as
  // soon as a buffer is free and it is known which of its pages are wanted.
  void begin_pass(const Pass& pass, const OperationWriter& device, const PassTables& tables,
                  std::span<const StateUse> uses);
  // Makes the compute queue wait for the next use's part, and points the page lists at it.
  void acquire();
  // The operation that reads it is in the compute queue, so its buffer may be reused.
  void release();
  // In this pass.
  uint64_t moved_bytes() const { return moved_bytes_; }

 private:
  struct Buffer {
    Fence filled = 0;
    Fence used = 0;
    std::span<int32_t> words;  // the pass's tables, with rows in place of pages
  };

  Buffer& buffer_of(size_t use) { return buffers_[use % ring_.buffers]; }
  uint64_t first_page(size_t buffer) const;
  void write_tables(const PassTables& tables);
  void read_selection(const StateUse::Reads& reads);
  void advance();
  std::vector<spw_copy> copies_for(size_t use, const std::vector<bool>& wanted);

  Device& device_;
  const PagePool& pool_;
  uint64_t page_bytes_;
  StateRing ring_;
  std::vector<Buffer> buffers_;
  PinnedBuffer tables_;
  PinnedBuffer selection_;
  Event arrived_;

  // Of the pass in progress.
  const Pass* pass_ = nullptr;
  const OperationWriter* writer_ = nullptr;
  std::span<const StateUse> uses_;
  // For each place in RAM: whether a sequence has its page, and whether a token has chosen it.
  std::vector<bool> held_;
  std::vector<bool> chosen_;
  std::optional<uint32_t> chosen_by_;
  size_t used_ = 0;
  size_t copied_ = 0;
  uint64_t moved_bytes_ = 0;
};

}  // namespace spillway
