// `route`. It has little to compute, so all instruction sets share it.
#pragma once

#include "math.hpp"

namespace cpu {

class Router {
 public:
  explicit Router(const spw_operation& operation);
  void route(uint64_t token) const;

 private:
  void find_chances(const float* scores, float* chances) const;

  spw_operand weights_, choices_, scores_, bias_, factors_;
  bool sigmoid_, normalize_;
  double scale_;
};

}  // namespace cpu
