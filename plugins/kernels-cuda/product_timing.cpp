#include "product_timing.hpp"

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "graphs.hpp"
#include "operations.hpp"
#include "products_cache.hpp"
#include "projection.hpp"
#include "spillway/operations.hpp"
#include "spillway/weight_types.hpp"

namespace spw::cuda {
namespace {

// Runs take their weights from it in turn, and it is larger than any GPU's cache.
constexpr uint64_t weight_pool_bytes = 256 * mebibyte;
constexpr uint64_t sample_hidden = 4096;
constexpr uint64_t sample_rows = 8192;
constexpr uint64_t router_rows = 256;  // F32 is for routers
constexpr uint64_t sample_experts = 64;
constexpr uint64_t sample_choices = 8;
constexpr uint64_t expert_hidden = 2048;
constexpr uint64_t expert_inner = 768;
// Finite and small in every format, and as activations.
constexpr int sample_byte = 0x25;
// A card that has been idle takes a while to raise its clocks.
constexpr double warm_up_seconds = 0.1;
constexpr int most_warm_up_trials = 100;
// Trials replay a graph, as passes do. The first two load the kernels and record it.
constexpr int trials = 4;
constexpr int trial_runs = 8;

constexpr int32_t sample_types[family_count] = {SPW_TYPE_F32,  SPW_TYPE_F16,  SPW_TYPE_Q8_0,
                                                SPW_TYPE_Q4_K, SPW_TYPE_Q6_K, SPW_TYPE_Q4_K};

// Grows as it is asked for more, and holds `sample_byte` until it is written.
class SampleMemory {
 public:
  char* at_least(uint64_t bytes, cudaStream_t stream) {
    if (bytes > bytes_) {
      memory_.reset();
      void* memory = nullptr;
      require(cudaMalloc(&memory, bytes), "take VRAM to time the products");
      memory_.reset(memory);
      bytes_ = bytes;
      require(cudaMemsetAsync(memory, sample_byte, bytes, stream), "time the products");
    }
    return static_cast<char*>(memory_.get());
  }

 private:
  Owner<void*, cudaFree> memory_;
  uint64_t bytes_ = 0;
};

class ProductTimer {
 public:
  ProductTimer(const Gpu& gpu, Blas& blas) : gpu_(gpu), blas_(blas) {
    double warmed = 0;
    for (int i = 0; i < most_warm_up_trials && warmed < warm_up_seconds; ++i) {
      warmed += trials * trial_runs * seconds(Path::int8, Family::scaled_by_32, 512);
    }
  }

  double seconds(Path path, Family family, uint64_t tokens) {
    gpu_.hand_over = forced_hand_over(path, gpu_.capability);
    const int32_t type = sample_types[static_cast<size_t>(family)];
    std::vector<Operation> operations;
    if (family == Family::experts) {
      operations.assign(trial_runs, experts(type, tokens));
    } else {
      for (int i = 0; i < trial_runs; ++i) add_projection(operations, type, tokens);
    }
    return least_milliseconds(operations) / 1e3 / trial_runs;
  }

 private:
  char* memory(SampleMemory& part, uint64_t bytes) { return part.at_least(bytes, stream_.get()); }
  spw_operand matrix(SampleMemory& part, uint64_t rows, uint64_t columns) {
    return floats(memory(part, rows * columns * sizeof(float)), rows, columns);
  }
  template <class Element>
  void* upload(SampleMemory& part, const std::vector<Element>& values) {
    const uint64_t bytes = values.size() * sizeof(Element);
    void* device = memory(part, bytes);
    require(cudaMemcpyAsync(device, values.data(), bytes, cudaMemcpyHostToDevice, stream_.get()),
            "time the products");
    require(cudaStreamSynchronize(stream_.get()), "time the products");
    return device;
  }

  spw_operand next_weights(int32_t type, uint64_t rows, uint64_t columns) {
    const uint64_t stride = format_info(type).row_bytes(columns);
    const uint64_t bytes = round_up(rows * stride, 256) + 256;
    if (next_weights_ + bytes > weight_pool_bytes) next_weights_ = 0;
    next_weights_ += bytes;
    return {memory(weights_, weight_pool_bytes) + next_weights_ - bytes, rows, columns, stride,
            type};
  }

  // With its packing, which differs between the paths too.
  void add_projection(std::vector<Operation>& operations, int32_t type, uint64_t tokens) {
    const uint64_t rows = type == SPW_TYPE_F32 ? router_rows : sample_rows;
    const uint64_t types = uint64_t{1} << type;
    const spw_operand packed{memory(packed_, packed_bytes(gpu_, tokens, sample_hidden, types)),
                             tokens, sample_hidden, 0, SPW_TYPE_PACKED};
    operations.push_back(
        with_weight_types({SPW_PACK, {packed, matrix(in_, tokens, sample_hidden)}}, types));
    operations.push_back(with_weight_types(
        {SPW_PROJECT,
         {matrix(out_, tokens, rows), packed, next_weights(type, rows, sample_hidden)}},
        types));
  }

  Operation experts(int32_t type, uint64_t tokens_each) {
    const uint64_t pairs = tokens_each * sample_experts;
    const uint64_t tokens = pairs / sample_choices;
    // A token takes one expert from each share of them, so none twice.
    constexpr uint64_t share = sample_experts / sample_choices;
    std::minstd_rand random;
    std::vector<int32_t> choices(pairs);
    for (uint64_t i = 0; i < pairs; ++i) {
      choices[i] = static_cast<int32_t>(i % sample_choices * share + random() % share);
    }
    Operation operation{SPW_EXPERTS,
                        {matrix(out_, pairs, expert_hidden), matrix(in_, tokens, expert_hidden),
                         absent, integers(upload(choices_, choices), tokens, sample_choices)}};
    operation.operands.resize(SPW_EXPERTS_DOWN + 1, absent);
    std::vector<void*> table(3 * sample_experts);
    for (size_t i = 0; i < table.size(); ++i) {
      spw_operand& weights = operation.operands[SPW_EXPERTS_GATE + i % 3];
      weights = i % 3 == 2 ? next_weights(type, expert_hidden, expert_inner)
                           : next_weights(type, expert_inner, expert_hidden);
      table[i] = std::exchange(weights.data, nullptr);
    }
    operation.operands[SPW_EXPERTS_TABLE] = {upload(table_, table), sample_experts, 3,
                                             3 * sizeof(void*), SPW_TYPE_ADDRESS};
    return operation;
  }

  float least_milliseconds(const std::vector<Operation>& operations) {
    std::vector<spw_operation> views;
    uint64_t bytes = 0;
    for (const Operation& operation : operations) {
      check_supported(views.emplace_back(operation.view()));
      bytes = std::max(bytes, scratch_bytes(gpu_, views.back()));
    }
    const spw_run run{.size = sizeof(spw_run),
                      .operations = views.data(),
                      .operation_count = views.size(),
                      .scratch = memory(scratch_, bytes),
                      .scratch_bytes = bytes,
                      .replay_key = 1};
    Graphs graphs;
    float least = INFINITY;
    for (int trial = 0; trial < trials; ++trial) {
      require(cudaEventRecord(start_.get(), stream_.get()), "time the products");
      graphs.run(run, stream_.get(), [&](cudaStream_t stream) {
        launch_run({gpu_, stream}, blas_, run);
      });
      require(cudaEventRecord(end_.get(), stream_.get()), "time the products");
      require(cudaEventSynchronize(end_.get()), "time the products");
      float milliseconds = 0;
      require(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), "time the products");
      least = std::min(least, milliseconds);
    }
    return least;
  }

  Gpu gpu_;
  Blas& blas_;
  Stream stream_ = make_stream();
  Marker start_ = make_marker(cudaEventDefault);
  Marker end_ = make_marker(cudaEventDefault);
  SampleMemory weights_, in_, packed_, out_, choices_, table_, scratch_;
  uint64_t next_weights_ = 0;
};

}  // namespace

HandOver timed_hand_over(Host host, const Gpu& gpu, const std::string& gpu_name, Blas& blas) {
  const Card card{gpu_name + ", " + std::to_string(gpu.processors) + " SMs, sm_" +
                      std::to_string(gpu.capability) + ", CUDA " + std::to_string(CUDART_VERSION),
                  gpu.capability};
  const std::filesystem::path file = hand_over_file(card);
  if (const auto known = load_hand_over(file, card)) return *known;
  try {
    ProductTimer timer(gpu, blas);
    const HandOver fastest =
        fastest_hand_over(std::bind_front(&ProductTimer::seconds, &timer), gpu.capability);
    // Two that start at once must not round differently.
    if (const auto meanwhile = load_hand_over(file, card)) return *meanwhile;
    const bool saved = save_hand_over(file, card, fastest);
    host.log(SPW_LOG_DEBUG, "timed the products, and " +
                                std::string(saved ? "kept" : "could not keep") + " the choice in " +
                                file.string());
    return fastest;
  } catch (const Failure& failure) {
    if (failure.status() != SPW_NO_MEMORY) throw;
    host.log(SPW_LOG_WARNING, std::string(failure.what()) + "; using `products: fixed`");
    return fixed_hand_over(gpu.capability);
  }
}

}  // namespace spw::cuda
