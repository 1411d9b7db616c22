// A paged cache with its history, on the device and in the reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_rig.hpp"

namespace spillway::conformance {

struct AttentionShape {
  uint64_t head_size = 64;
  uint64_t heads = 4;
  uint64_t kv_heads = 2;
  int32_t cache_type = SPW_TYPE_KV_F16;
  bool rotary_halves = false;
  uint64_t unrotated = 0;  // elements of each head
  bool norms = false;
  int32_t first_position = 0;
  float key_size = 1;  // queries shrink as keys grow, so that scores stay moderate
  float value_size = 1;
  Layout layout = Layout::dense;
  int32_t window = 0;  // slots that have left it are filled with NaN, and their pages dropped
  bool sinks = false;
  bool gated = false;
  float rotary_gain = 0;
  bool borrows = false;  // the keys and values that an operation in front stores
};

// The tokens that one sequence adds in a pass.
struct Step {
  size_t sequence = 0;
  int32_t tokens = 0;
  // Makes them nodes of the sequence's tree. Each names an earlier node, or -1 for the trunk.
  std::vector<int32_t> parents = {};
};

class Attention {
 public:
  Attention(Rig& rig, const AttentionShape& shape, size_t sequences, uint64_t most_slots);

  // Runs a pass with new random tokens, holds it against the reference and returns its output.
  // With a `replay_key`, the operands keep the addresses and shapes of the first such pass.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0);
  // Ends the tree of sequence `index`, moving the path to `node` onto the trunk with plain copies.
  void keep_path(size_t index, int32_t node);

 private:
  // A head after its norm and rotation, with the variance of each element's allowed error.
  struct Head {
    std::vector<double> values;
    std::vector<double> variances;
  };
  struct Slot {
    int32_t position = 0;
    std::vector<Head> keys;
    std::vector<Head> values;
  };
  struct Sequence {
    std::vector<int32_t> pages;
    std::vector<Slot> slots;
    std::vector<int32_t> parents;  // of the last slots, which form a tree
    int32_t forgotten = 0;         // slots
    int32_t trunk() const { return static_cast<int32_t>(slots.size() - parents.size()); }
  };
  struct Token {
    const Sequence* sequence;
    std::vector<int32_t> visible;  // slots, ending with its own
  };
  struct Pass {
    std::vector<Token> tokens;
    std::vector<int32_t> positions;
    std::vector<spw_segment> segments;
    std::vector<int32_t> tables;
  };

  void forget_old_slots(Sequence& sequence);
  void add_step(const Step& step, Pass& pass);
  std::vector<spw::Operation> allocate_operations(const Pass& pass);
  Head stored_head(const float* in) const;
  Head turned_head(const float* in, const Matrix& norm, int32_t position) const;
  void add_rounding(Head& head) const;
  void attend(const Head& query, const Token& token, uint64_t head, Expected* out) const;
  uint64_t slot_offset(const Sequence& sequence, int32_t slot) const;
  void expect_other_slots_untouched(const std::string& what) const;
  std::string describe(const Pass& pass) const;

  Rig& rig_;
  AttentionShape shape_;
  Random random_{7};
  uint64_t slot_bytes_;
  spw_operand cache_{};
  int32_t unused_page_ = 0;
  std::vector<uint64_t> written_slots_;  // as offsets
  std::vector<Sequence> sequences_;
  Matrix frequencies_;
  Matrix query_norm_;
  Matrix key_norm_;
  Matrix sinks_;
  Rig::Run run_;
};

}  // namespace spillway::conformance
