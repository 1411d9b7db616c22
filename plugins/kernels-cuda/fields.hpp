#pragma once

#include "device/jobs.hpp"
#include "spillway/operations.hpp"

namespace spw::cuda {

// An operation's operands and attributes as the types that jobs hold.
class Fields {
 public:
  explicit Fields(const spw_operation& operation) : operation_(operation) {}
  const spw_operand& operator[](size_t index) const { return operand(operation_, index); }
  int rows(size_t index) const { return static_cast<int>((*this)[index].rows); }
  int columns(size_t index) const { return static_cast<int>((*this)[index].columns); }
  const float* vector(size_t index) const { return Rows<const float>((*this)[index])[0]; }
  int whole(const char* name) const { return static_cast<int>(attribute(operation_, name)); }
  float real(const char* name) const { return static_cast<float>(attribute(operation_, name)); }

 private:
  const spw_operation& operation_;
};

}  // namespace spw::cuda
