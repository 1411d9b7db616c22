// What an architecture is written with. Every tensor that it names is checked for its shape, and
// one that it never names is refused, since leaving it out would change the answer.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/gguf.hpp"
#include "model/hyperparameters.hpp"

namespace spillway {

class ModelBuilder {
 public:
  // Starts the prologue with the tokens' embedding. A draft head has only the layer after the last.
  explicit ModelBuilder(const ModelFiles& files, bool draft_head = false);

  const ModelFiles& files() const { return files_; }
  const ArchitectureKeys& keys() const { return keys_; }
  const Hyperparameters& sizes() const { return sizes_; }
  uint64_t vocabulary() const { return model_.vocabulary(); }
  uint32_t streams() const { return model_.streams; }
  bool is_head() const { return model_.is_head; }
  std::string in_head(std::string_view name) const;
  void set_hidden_state(Model::HiddenState state) { model_.hidden_state = state; }

  // For an architecture that always has windowed layers.
  void require_window() const { keys_.size("attention.sliding_window", most_context); }

  // Whether the files have it, and it is yet to be named.
  bool has(const std::string& name) const { return unclaimed_.contains(name); }
  void leave_unused(const std::string& name) { unclaimed_.erase(name); }
  // Where the files have `<stem>.weight`, its rows become these matrices, one after the other.
  struct Part {
    std::string stem;
    uint64_t rows;
  };
  void split(const std::string& stem, uint64_t columns, const std::vector<Part>& parts);
  uint64_t rows_of(const std::string& name) const { return lookup(name).rows; }
  uint64_t weights_of(const std::string& name) const {
    return rows_of(name) * lookup(name).columns;
  }

  TensorId matrix(const std::string& name, uint64_t rows, uint64_t columns);
  // `<stem>.0.weight` and so on, all of one type. The others follow the first, which is returned.
  TensorId matrices_alike(const std::string& stem, uint32_t count, uint64_t rows, uint64_t columns);
  // Its rows follow each other, multiplied by `scale`.
  VectorId small_matrix(const std::string& name, uint64_t rows, uint64_t columns, float scale = 1);
  // The file may have cut it into rows.
  VectorId vector(const std::string& name, uint64_t length, float scale = 1);
  // For each token, so many distinct numbers below `count`.
  VectorId choice_table(const std::string& name, uint32_t choices, uint32_t count);
  // Small matrices of one shape, one after the other.
  VectorId stacked(const std::vector<std::string>& names, uint64_t rows, uint64_t columns);
  VectorId constant(std::vector<float> values);
  VectorId ones(uint64_t length);
  VectorId frequencies(const Rotary& rotary);
  // `<stem>.scale`, where the file has one: a factor for each of `count` matrices, as in NVFP4.
  std::optional<VectorId> weight_scale(const std::string& stem, uint64_t count);
  // `<stem>.weight`, with its scale and `<stem>.bias` where the file has them. It adds to the
  // residual.
  Projection project(const std::string& stem, uint64_t columns, uint64_t rows, Activation out);
  // Of the residual.
  RmsNorm norm(const std::string& stem, float scale = 1);

  void add_to_prologue(Step step) { model_.prologue.push_back(std::move(step)); }
  void add(Block block) { model_.blocks.push_back(std::move(block)); }
  // Each starts as the embedding. At the end these steps make a residual of them, which output_norm
  // follows unless they have normalised it.
  uint32_t begin_streams();
  void end_streams(std::vector<Step> steps, bool normalized);
  // Comes after every block.
  void add_output();

  // Reads the vectors.
  Model finish(ByteSource& source) &&;
  // Leaves them at zero.
  Model outline() &&;

 private:
  struct UnreadVector {
    const Tensor* tensor;
    VectorId id;
    float scale;
    uint64_t first = 0;          // of its elements in the vector
    uint32_t choices_among = 0;  // for a table of choices
  };

  const Tensor& claim(const std::string& name, uint64_t rows, uint64_t columns);
  const Tensor& lookup(const std::string& name) const;
  void leave_layers_unused(uint32_t first, uint32_t end);
  // The first of these that the files have, or else the last.
  std::string first_present(const std::vector<std::string>& stems) const;
  void check_choices(const UnreadVector& table, std::span<const float> values) const;
  void check_borrowed_caches() const;
  void size_vectors();
  void read_vectors(ByteSource& source);
  void settle_frequencies(const Rotary& rotary, std::vector<float>& divisors) const;

  const ModelFiles& files_;
  ArchitectureKeys keys_;
  Hyperparameters sizes_;
  Model model_;
  std::map<std::string, const Tensor*> unclaimed_;
  std::deque<Tensor> parts_;
  std::vector<UnreadVector> unread_;
  std::map<uint64_t, VectorId> ones_;
  bool has_output_norm_ = true;
  std::vector<std::pair<Rotary, VectorId>> rotaries_;  // each holds its divisors until the end
};

// "blk.3.attn_q"
std::string in_layer(uint32_t layer, std::string_view name);

}  // namespace spillway
