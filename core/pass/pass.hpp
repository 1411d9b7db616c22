// One trip through the weights, for a ragged list of tokens.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "state/sequence.hpp"

namespace spillway {

// What a pass appends to one sequence: first to its chain, and then to its branches.
struct Feed {
  Sequence* sequence = nullptr;
  std::span<const Token> chain;
  uint64_t chain_outputs = 0;        // how many of the chain's last tokens give logits
  std::span<const Branch> branches;  // each gives logits
  size_t checkpoint = 0;             // see Sequence
  uint64_t earlier = 0;              // what the span's chunks before this one append

  uint64_t tokens() const { return chain.size() + branches.size(); }
  uint64_t outputs() const { return chain_outputs + branches.size(); }
};

// Outputs are numbered through the feeds, in the order of their tokens.
struct Pass {
  std::vector<Feed> feeds;
  uint64_t top_k = 0;               // also find this many of each output's likeliest tokens
  std::span<const float> received;  // a draft head's: for each token, the hidden state before it

  // For calibration. One for each block, or empty; a sequence must skip the same ones throughout.
  std::vector<bool> skipped;
  // Gets the residual, or all of its streams, as it enters each block, and at last as it leaves
  // them.
  std::function<void(size_t block, std::span<const float> residual)> observe;
};

// Before the feeds are appended.
PassShape shape_of(const Pass& pass);
// For when they are.
PageNeeds page_needs(const Pass& pass, const KvCache& cache, uint64_t chunk_tokens);
// The passes that a span is, as its sequences see it. The last has all of its outputs.
std::vector<Pass> cut_into_chunks(const Pass& span, uint64_t chunk_tokens);

// The integers that attention and the output step read, in the layouts of operations.h.
struct PassTables {
  std::span<Token> tokens;
  std::span<int32_t> positions;
  std::span<int32_t> outputs;
  std::span<spw_segment> segments;
  std::span<int32_t> words;
  std::span<int32_t> window_words;
  std::span<spw_delta_segment> recurrences;
};

// After the feeds are appended.
void fill_tables(const Pass& pass, const KvShape& kv, const PassTables& tables);

}  // namespace spillway
