#pragma once

#include "device/jobs.hpp"
#include "spillway/operations.hpp"

namespace spw::cuda {

// An operation's operands and attributes as the types that jobs hold.
class Fields {
 public:
  explicit Fields(const spw_operation& operation) : operation_(operation) {}
  const spw_operation& operation() const { return operation_; }
  const spw_operand& operator[](size_t index) const { return operand(operation_, index); }
  int rows(size_t index) const { return static_cast<int>((*this)[index].rows); }
  int columns(size_t index) const {
    return has(index) ? static_cast<int>((*this)[index].columns) : 0;
  }
  const float* vector(size_t index) const { return Rows<const float>((*this)[index])[0]; }
  const int32_t* list(size_t index) const { return Rows<const int32_t>((*this)[index])[0]; }
  bool has(size_t index) const { return (*this)[index].type != SPW_TYPE_ABSENT; }
  int whole(const char* name) const { return static_cast<int>(attribute(operation_, name)); }
  float real(const char* name) const { return static_cast<float>(attribute(operation_, name)); }
  // For an attribute whose 0 stands for another value.
  float real_or(const char* name, float otherwise) const {
    return real(name) == 0 ? otherwise : real(name);
  }
  Curve curve() const { return {whole("curve"), real_or("limit", INFINITY)}; }

 private:
  const spw_operation& operation_;
};

}  // namespace spw::cuda
