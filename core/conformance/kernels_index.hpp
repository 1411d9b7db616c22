// index: a paged cache of pooled keys, on the device and in the reference.
#pragma once

#include <string>
#include <vector>

#include "conformance/kernels_indexers.hpp"
#include "conformance/kernels_pages.hpp"
#include "spillway/sparse_operations.h"

namespace spillway::conformance {

struct IndexShape {
  // Its optional operands, and what goes with them.
  enum Part : unsigned { weights = 1, query_norm = 2, pool_norm = 4, key_norm = 8, gates = 16 };

  uint64_t heads = 4;
  uint64_t size = 32;
  uint64_t pool = 4;
  uint64_t budget = 16;
  unsigned parts = 0;
  uint64_t pairs = 0;
  bool rotary_halves = false;
  float rotary_gain = 0;
  Layout layout = Layout::dense;
  float input_size = 0.6F;
  IndexInputs inputs = IndexInputs::bell;

  bool has(Part part) const { return (parts & part) != 0; }
};

class Index {
 public:
  using Shape = IndexShape;

  Index(Rig& rig, const IndexShape& shape, size_t sequences, uint64_t most_slots);

  // As `Attention::pass`. The form of every row is checked exactly.
  Matrix pass(const std::vector<Step>& steps, uint64_t replay_key = 0);
  // A pass that makes a long history cheaply, with one head.
  void remember(const std::vector<Step>& steps);
  void keep_path(size_t sequence, int32_t node) { cache_.keep_path(sequence, node); }

 private:
  // A matrix without rows is an absent operand.
  struct Inputs {
    Matrix queries;
    Matrix keys;
    Matrix weights;
    Matrix gates;
  };
  struct Slot {
    Head key;
    Head gates;
    Head pool_key;  // of the pool that ends here
  };

  spw::Operation allocate_operation(const PagedCache::Pass& pass);
  Inputs draw(const PagedCache::Pass& pass);
  void store(const Inputs& inputs, size_t t, const PagedCache::Token& token);
  Head pool_key(const PagedCache::Token& last) const;
  std::vector<Expected> scores(const Inputs& inputs, size_t t,
                               const PagedCache::Token& token) const;
  std::string describe(const PagedCache::Pass& pass) const;

  Rig& rig_;
  IndexShape shape_;
  Random random_{17};
  PagedCache cache_;
  Rotation rotation_;
  Matrix query_norm_;
  Matrix pool_norm_;
  Matrix key_factor_;
  Matrix key_bias_;
  Matrix pool_bias_;
  std::vector<Slot> slots_;  // by the token's number
  Rig::Run run_;
};

}  // namespace spillway::conformance
