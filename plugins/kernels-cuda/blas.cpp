#include "blas.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>

// Calls a function of the library, with the type that the header gives it.
#define SPW_BLAS(function, ...) call<decltype(function)>(#function, __VA_ARGS__)

namespace spw::cuda {
namespace {

constexpr size_t most_plans = 4096;

// With RTLD_NOLOAD it is null, and no failure, when the library is there but not yet loaded.
void* open_blas(int flags) {
  const std::string name = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NODELETE | flags);
  const char* cause = library == nullptr ? dlerror() : nullptr;
  if (cause == nullptr) return library;
  throw Failure(SPW_UNSUPPORTED, std::string("cuBLAS cannot be loaded (") + cause +
                                     "); install it, or add its folder to LD_LIBRARY_PATH");
}

}  // namespace

void* Blas::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) throw Failure(SPW_FAILED, std::string("cuBLAS lacks ") + name);
  return function;
}

template <class Function, class... Arguments>
void Blas::call(const char* name, Arguments... arguments) {
  const cublasStatus_t status = reinterpret_cast<Function*>(find(name))(arguments...);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // Its kernels load at their first use, so a full GPU also shows as other statuses.
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  require(cudaMemGetInfo(&free_bytes, &total_bytes), "multiply with cuBLAS");
  auto* describe =
      reinterpret_cast<decltype(&cublasLtGetStatusString)>(find("cublasLtGetStatusString"));
  throw Failure(status == CUBLAS_STATUS_ALLOC_FAILED ? SPW_NO_MEMORY : SPW_FAILED,
                std::string(name) + " failed with " + std::to_string(free_bytes / mebibyte) +
                    " MiB of VRAM free: " + describe(status));
}

void Blas::probe() { open_blas(RTLD_NOLOAD); }

Blas::~Blas() {
  spw_error ignored;
  if (handle_ != nullptr) guard(&ignored, [&] { SPW_BLAS(cublasLtDestroy, handle_); });
}

// cuBLAS counts in columns, so it sees the transpose of each matrix.
Blas::Plan Blas::make_plan(const Shape& shape) {
  Plan plan{};
  const cudaDataType type = shape.type == SPW_TYPE_F32   ? CUDA_R_32F
                            : shape.type == SPW_TYPE_F16 ? CUDA_R_16F
                                                         : CUDA_R_16BF;
  const cublasOperation_t transposed = CUBLAS_OP_T;
  SPW_BLAS(cublasLtMatmulDescInit_internal, &plan.product, sizeof plan.product, CUBLAS_COMPUTE_32F,
           CUDA_R_32F);
  SPW_BLAS(cublasLtMatmulDescSetAttribute, &plan.product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
           sizeof transposed);
  const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType element,
                           uint64_t rows, uint64_t columns, uint64_t stride) {
    SPW_BLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, element, columns, rows,
             static_cast<int64_t>(stride));
  };
  lay_out(plan.weights, type, shape.rows, shape.columns, shape.columns);
  lay_out(plan.in, type, shape.tokens, shape.columns, shape.columns);
  lay_out(plan.out, CUDA_R_32F, shape.tokens, shape.rows, shape.out_stride / sizeof(float));

  cublasLtMatmulPreferenceOpaque_t wishes{};
  SPW_BLAS(cublasLtMatmulPreferenceInit_internal, &wishes, sizeof wishes);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    SPW_BLAS(cublasLtMatmulPreferenceSetAttribute, &wishes, attribute, &value, sizeof value);
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, shape.workspace_bytes);
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.out_alignment);
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.out_alignment);
  cublasLtMatmulHeuristicResult_t choice{};
  int choices = 0;
  SPW_BLAS(cublasLtMatmulAlgoGetHeuristic, handle_, &plan.product, &plan.weights, &plan.in,
           &plan.out, &plan.out, &wishes, 1, &choice, &choices);
  if (choices == 0) {
    throw Failure(SPW_FAILED, "cuBLAS has no product for weights of " + std::to_string(shape.rows) +
                                  " x " + std::to_string(shape.columns));
  }
  plan.algorithm = choice.algo;
  return plan;
}

void Blas::multiply(cudaStream_t stream, const Product& product, std::span<char> workspace) {
  if (handle_ == nullptr) {
    library_ = open_blas(0);
    cublasLtHandle_t created = nullptr;
    SPW_BLAS(cublasLtCreate, &created);
    handle_ = created;
  }
  const auto out_bits = reinterpret_cast<uint64_t>(product.out.data) | product.out.stride;
  const Shape shape{product.type,    1U << std::countr_zero(out_bits | 16),
                    product.tokens,  product.rows,
                    product.columns, product.out.stride,
                    workspace.size()};
  auto found = plans_.find(shape);
  if (found == plans_.end()) {
    if (plans_.size() == most_plans) plans_.clear();
    found = plans_.emplace(shape, make_plan(shape)).first;
  }
  Plan& plan = found->second;
  const float kept = product.accumulate ? 1 : 0;
  SPW_BLAS(cublasLtMatmul, handle_, &plan.product, &product.scale, product.weights, &plan.weights,
           product.in, &plan.in, &kept, product.out.data, &plan.out, product.out.data, &plan.out,
           &plan.algorithm, workspace.data(), workspace.size(), stream);
}

}  // namespace spw::cuda
