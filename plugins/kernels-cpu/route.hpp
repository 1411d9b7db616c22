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
  // Lists the experts that may be chosen, and returns their number.
  uint64_t list_candidates(const float* worths, int32_t* experts) const;

  spw_operand weights_, choices_, scores_, bias_, factors_, table_, tokens_;
  bool sigmoid_, root_softplus_, normalize_;
  double scale_;
  uint64_t groups_, groups_used_, group_best_;
};

}  // namespace cpu
