// The operations of one pass through a model's shapes, with random weights on the device.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "plugin/kernel_set.hpp"
#include "spillway/operations.hpp"

namespace spillway::bench {

struct ModelShape {
  std::string_view name;
  uint64_t layers;
  uint64_t hidden;
  uint64_t feed_forward;
  uint64_t heads;
  uint64_t head_size;
  uint64_t kv_heads = 8;
  uint64_t experts = 0;  // each as wide as `feed_forward`
  uint64_t choices = 0;
  int32_t weight_type = SPW_TYPE_Q4_K;  // which stands for the mix of Q4_K_M
  int32_t expert_type = SPW_TYPE_Q4_K;
  bool expert_biases = false;
};

struct PassShape {
  ModelShape model;
  uint64_t tokens = 1;   // of each sequence
  uint64_t context = 0;  // slots that each sequence has before the pass
  uint64_t sequences = 1;
  uint64_t calls = 1;  // of `experts` in each layer, each with its share of them present
  int32_t cache_type = SPW_TYPE_KV_F16;
};

// Tiles come in turn from a pool for each format. It is many times larger than a GPU's cache, and
// lets any card run any shape.
class WeightPools {
 public:
  explicit WeightPools(KernelSet& kernels) : kernels_(kernels) {}
  spw_operand take(int32_t type, uint64_t rows, uint64_t columns);

 private:
  struct Pool {
    Pool(KernelSet& kernels, int32_t type);
    Region region;
    uint64_t next = 0;
  };

  KernelSet& kernels_;
  std::map<int32_t, Pool> pools_;
};

class SyntheticPass {
 public:
  SyntheticPass(KernelSet& kernels, WeightPools& pools, const PassShape& shape);

  const std::vector<spw::Operation>& operations() const { return operations_; }
  std::span<std::byte> scratch() const { return scratch_; }

 private:
  struct Target {
    int32_t type;
    spw_operand out;
    bool accumulate = false;
  };

  std::byte* allocate(uint64_t bytes);
  template <class Element>
  void* upload(const std::vector<Element>& values);
  spw_operand matrix(uint64_t rows, uint64_t columns);
  void add_linear(const char* packer, const spw_operand& in, const spw_operand& factor,
                  const std::vector<Target>& targets);
  void add_experts(const spw_operand& residual, const spw_operand& norm);
  spw::Operation attention(uint64_t tokens, uint64_t context, uint64_t sequences);
  std::vector<spw_operand> filled_caches(uint64_t pages);

  KernelSet& kernels_;
  WeightPools& pools_;
  PassShape shape_;
  Region arena_;
  std::vector<spw::Operation> operations_;
  std::byte* packed_ = nullptr;
  spw_operand expert_outs_{};
  std::span<std::byte> scratch_;
};

}  // namespace spillway::bench
