// A paged cache and the sequences in it, for the operations that keep a slot for each token.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

// The tokens that one sequence adds in a pass.
struct Step {
  size_t sequence = 0;
  int32_t tokens = 0;
  // Makes them nodes of the sequence's tree. Each names an earlier node, or -1 for the trunk.
  std::vector<int32_t> parents = {};
};

struct CacheShape {
  int32_t type = SPW_TYPE_KV_F16;
  uint64_t slot_bytes = 0;
  Layout layout = Layout::dense;
  int32_t first_position = 0;
  int32_t window = 0;        // slots that have left it are filled with NaN, and their pages dropped
  bool hides_unseen = true;  // during a pass, every slot that none of its tokens sees holds NaN
};

// Tokens are numbered in the order in which they arrive, whatever their sequence.
class PagedCache {
 public:
  struct Sequence {
    std::vector<int32_t> pages;
    std::vector<size_t> slots;     // the number of the token in each
    std::vector<int32_t> parents;  // of the last slots, which form a tree
    int32_t dropped = 0;           // slots
    int32_t trunk() const { return static_cast<int32_t>(slots.size() - parents.size()); }
  };
  struct Token {
    const Sequence* sequence;
    int32_t slot;
    std::vector<int32_t> visible;  // slots, in rising order
    int32_t stored_slots = 1;      // how many it may write, which end with its own
    size_t number_of_visible(size_t index) const { return sequence->slots[visible[index]]; }
  };
  struct Pass {
    std::vector<Token> tokens;
    std::vector<int32_t> positions;
    std::vector<spw_segment> segments;
    std::vector<int32_t> tables;
    std::string describe() const;
  };

  // Scatters each sequence's pages.
  PagedCache(Rig& rig, Random& random, const CacheShape& shape, size_t sequences,
             uint64_t most_slots);

  Pass add_pass(const std::vector<Step>& steps);
  // Appends the cache, and room for the positions, segments and tables that follow it.
  void append_operands(const Pass& pass, std::vector<spw_operand>& operands);
  // The same for an operation's second cache, which has only its tables.
  void append_cache_and_tables(const Pass& pass, std::vector<spw_operand>& operands);
  spw_attribute slot_bound() const;
  // Fills in the three operands after `cache` and submits, under `watch`.
  void submit(const std::string& what, const Rig::Run& run, size_t cache, const Pass& pass);
  // Hides what the pass does not see during `work`, which may change only the tokens' stored slots.
  void watch(const std::string& what, const Pass& pass, const std::function<void()>& work);
  std::vector<uint8_t> read_slot(const Token& token);
  // Ends the tree of sequence `index`, moving the path to `node` onto the trunk with plain copies.
  void keep_path(size_t index, int32_t node);

 private:
  void add_step(const Step& step, Pass& pass);
  void drop_old_slots(Sequence& sequence);
  uint64_t slot_offset(const Sequence& sequence, int32_t slot) const;
  std::vector<uint8_t> with_unseen_hidden(const std::vector<uint8_t>& bytes,
                                          const Pass& pass) const;

  Rig& rig_;
  CacheShape shape_;
  spw_operand cache_{};
  int32_t unused_page_ = 0;
  size_t token_count_ = 0;
  std::vector<Sequence> sequences_;
};

// Leaves each token up to `most` of the slots that it sees, which need not include its own, and
// returns the selection that lists them.
Table<int32_t> select_slots(Random& random, PagedCache::Pass& pass, uint64_t most);
// The same for each of several views of a pass, side by side. `pass` is left with what any sees.
Table<int32_t> select_slots(Random& random, PagedCache::Pass& pass,
                            std::span<PagedCache::Pass> views, uint64_t most);

}  // namespace spillway::conformance
