// Which type each matrix of a synthetic model has.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/synth/shapes.hpp"

namespace spillway {

class TypeMix {
 public:
  // `name` is one of synth_mixes(). Refuses a published mix of another architecture.
  TypeMix(const SynthShape& shape, std::string name);

  const std::string& name() const { return name_; }
  // One that follows a published file tensor by tensor.
  bool is_published() const { return published_ != nullptr; }

  // Of the next matrix. `stem` is as "attn_q", and `layer` is 0 outside the layers.
  int32_t next_type(std::string_view stem, uint32_t layer, uint64_t columns);

 private:
  using Rule = int32_t (*)(const SynthShape&, std::string_view stem, uint32_t layer);

  int32_t wanted_type(std::string_view stem, uint32_t layer);

  const SynthShape& shape_;
  std::string name_;
  Rule published_ = nullptr;
  std::vector<int32_t> types_;  // the single type, or all that are taken in turn
  size_t matrices_ = 0;
};

}  // namespace spillway
