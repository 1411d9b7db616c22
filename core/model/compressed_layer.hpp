#pragma once

#include "model/layer.hpp"

namespace spillway {

// The attention of a DeepSeek V4 or V4.1 layer, to its window. They differ in how they make and
// choose the entries, so the caller adds those steps and their projections.
class CompressedLayer {
 public:
  CompressedLayer(ModelBuilder& model, const Layer& layer);

  // Of the block's input.
  void project(std::string_view stem, uint64_t rows, Activation out);
  // The indexer's queries and weights. Its keys are yet to be made.
  EntryIndexer index(Activation selection);
  uint32_t index_size() const;
  // For entries of that size. Its bias is yet to be set.
  Compressor compressor(std::string_view norm, uint32_t size, bool for_index) const;

  // From the residual to `branch`, with those steps between the projections and attention.
  std::vector<Step> steps(const std::vector<Step>& entries) const;

  CompressedAttention attention;

 private:
  Indexer indexer_sizes() const;

  ModelBuilder& model_;
  Layer layer_;
  uint32_t rank_;
  Linear from_input_;
  Linear from_low_rank_;
};

// Reads the residual, and ends in `branch`.
std::vector<Step> deepseek4_feed_forward(ModelBuilder& model, const Layer& layer);

}  // namespace spillway
