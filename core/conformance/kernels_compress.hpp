// compress: its two paged caches, on the device and in the reference. The layout of an entry is the
// kernel set's own, so its values are checked through the operations that read it.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_indexers.hpp"
#include "spillway/compressed_operations.h"

namespace spillway::conformance {

struct EntryShape {
  uint64_t size = 32;
  uint64_t pool = 4;
  bool overlaps = true;
  uint64_t pairs = 4;
  Layout layout = Layout::dense;
  float input_size = 1;
  float norm_size = 1;
  IndexInputs inputs = IndexInputs::bell;
  bool with_out = false;

  uint64_t width() const { return overlaps ? 2 * size : size; }
  std::string describe() const;
};

class Compressor {
 public:
  Compressor(Rig& rig, const EntryShape& shape, size_t sequences, uint64_t most_slots);

  // Runs a pass with new random tokens. In the pass that it returns, which is of the cache of
  // entries, `visible` lists the numbers of a token's entries in place of slots.
  PagedCache::Pass pass(const std::vector<Step>& steps, uint64_t replay_key);
  std::vector<const Head*> entries_of(const PagedCache::Token& token) const;
  // Such a pass as the cache takes it, for an operation that only reads those entries.
  PagedCache::Pass in_slots(PagedCache::Pass pass) const;
  PagedCache& entry_cache() { return entry_cache_; }

 private:
  struct Slot {
    Head values;
    Head gates;
    Head entry;  // of the pool that ends here
  };

  spw::Operation allocate_operation(const PagedCache::Pass& pass, const PagedCache::Pass& entries);
  void draw(const PagedCache::Pass& pass);
  Head unturned_entry(const PagedCache::Token& last) const;
  Head entry(const PagedCache::Token& last) const;
  void expect_out(const std::string& what, const PagedCache::Pass& entries);
  void expect_other_slots_zeroed(const std::string& what, const PagedCache::Pass& entries);

  Rig& rig_;
  EntryShape shape_;
  Random random_{31};
  PagedCache cache_;
  PagedCache entry_cache_;
  Rotation rotation_;
  Matrix bias_;
  Matrix norm_;
  std::vector<Slot> slots_;  // by the token's number
  Rig::Run run_;
};

}  // namespace spillway::conformance
