// Matrix products by cuBLAS, which is opened at run time so that a machine without it gets a
// reason.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>
#include <span>

#include "runtime.hpp"

namespace spw::cuda {

// out F32 [tokens, rows] = in [tokens, columns] times the transpose of weights [rows, columns].
struct Product {
  Rows<float> out;
  const void* in;
  const void* weights;
  int32_t type;  // of both: F32, BF16 or F16
  uint64_t tokens;
  uint64_t rows;
  uint64_t columns;
  bool accumulate;
  float scale;  // of the weights
};

class Blas {
 public:
  // Throws the reason when the library is missing.
  static void probe();

  Blas() = default;
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // The choice of kernel, and so the bits, depend on the size of `workspace`.
  void multiply(cudaStream_t stream, const Product& product, std::span<char> workspace);

 private:
  struct Shape {
    int32_t type;
    uint32_t out_alignment;
    uint64_t tokens;
    uint64_t rows;
    uint64_t columns;
    uint64_t out_stride;
    uint64_t workspace_bytes;
    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is in what the compiler writes
    auto operator<=>(const Shape&) const = default;
  };
  struct Plan {
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t weights;
    cublasLtMatrixLayoutOpaque_t in;
    cublasLtMatrixLayoutOpaque_t out;
    cublasLtMatmulAlgo_t algorithm;
  };

  Plan make_plan(const Shape& shape);
  void* find(const char* name) const;
  template <class Function, class... Arguments>
  void call(const char* name, Arguments... arguments);

  // Opened on first use: that takes time and memory, and short prompts never need it.
  void* library_ = nullptr;
  cublasLtHandle_t handle_ = nullptr;
  std::map<Shape, Plan> plans_;
};

}  // namespace spw::cuda
