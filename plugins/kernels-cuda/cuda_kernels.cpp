// The plugin: one GPU behind spw.kernels/1.
#include <algorithm>
#include <array>
#include <cstring>

#include "copier.hpp"
#include "device/least_capability.hpp"
#include "graphs.hpp"
#include "operations.hpp"
#include "product_timing.hpp"
#include "products.hpp"
#include "projection.hpp"
#include "queue.hpp"
#include "regions.hpp"
#include "spillway/gpu_choice.hpp"
#include "spillway/kernels.hpp"

namespace spw::cuda {
namespace {

// CUDA cannot tell this process's memory from that of others. A context takes no more than this.
constexpr uint64_t most_context_bytes = 384 * mebibyte;
// For kernels and cuBLAS, which load on first use, for graphs and for the rounding of regions.
constexpr uint64_t margin_bytes = 128 * mebibyte;

uint64_t usable_gpus() {
  const std::vector<int> capabilities = gpu_capabilities();
  uint64_t mask = 0;
  for (size_t ordinal = 0; ordinal < std::min<size_t>(capabilities.size(), 64); ++ordinal) {
    if (capabilities[ordinal] >= least_capability()) mask |= uint64_t{1} << ordinal;
  }
  return mask;
}

class CudaKernels {
 public:
  static void probe(Host host) {
    const std::vector<int> capabilities = gpu_capabilities();
    try {
      choose_gpu("auto", capabilities, least_capability());
    } catch (const Failure& failure) {
      // Whoever has a GPU expects it to be used.
      host.log(SPW_LOG_WARNING, std::string("no GPU can be used: ") + failure.what());
      throw;
    }
    Blas::probe();
  }

  CudaKernels(Host host, const Options& options)
      : gpu_(open_gpu(choose_gpu(options.text("gpu"), gpu_capabilities(), least_capability()))),
        regions_(gpu_),
        compute_(host, "device compute"),
        link_(host, "link") {
    cudaDeviceProp properties{};
    require(cudaGetDeviceProperties(&properties, gpu_.ordinal), "ask the GPU for its properties");
    std::snprintf(device_.name, sizeof device_.name, "%.127s", properties.name);
    device_.margin_bytes = margin_bytes;
    device_.gpu = gpu_.ordinal;
    if (options.text("gpu") == "auto")
      device_.other_gpus = usable_gpus() & ~(uint64_t{1} << gpu_.ordinal);
    const spw_device now = describe();
    device_.runtime_bytes = std::min(now.total_bytes - now.free_bytes, most_context_bytes);
    const auto named = named_hand_over(options.text("products"), gpu_.capability);
    gpu_.hand_over = named ? *named : timed_hand_over(host, gpu_, device_.name, blas_);
    if (drives_a_display(gpu_.ordinal))
      display_bytes_ = options.integer("display_margin") * mebibyte;
  }
  ~CudaKernels() { enter(); }

  spw_device describe() const {
    enter();
    spw_device device = device_;
    require(cudaMemGetInfo(&device.free_bytes, &device.total_bytes), "ask for the free VRAM");
    device.free_bytes -= std::min(device.free_bytes, display_bytes_);
    return device;
  }

  void* reserve_region(uint64_t most_bytes) {
    enter();
    return regions_.reserve(most_bytes);
  }
  void resize_region(void* region, uint64_t bytes) {
    enter();
    regions_.resize(region, bytes);
  }
  void release_region(void* region) {
    enter();
    regions_.release(region);
  }
  void* register_memory(void* address, uint64_t bytes, int32_t memory) {
    enter();
    return copier_.register_memory(address, bytes, memory);
  }
  void unregister_memory(void* address) {
    enter();
    copier_.unregister_memory(address);
  }

  void* create_event() const {
    enter();
    return new Event;
  }
  void destroy_event(void* event) const {
    enter();
    delete static_cast<Event*>(event);
  }
  void record_event(int32_t index, void* event) {
    enter();
    static_cast<Event*>(event)->record(queue(index), index == SPW_QUEUE_COPY);
  }
  void await_event(int32_t index, void* event) {
    enter();
    static_cast<Event*>(event)->await_in(queue(index));
  }
  bool query_event(void* event, bool block) const {
    enter();
    return static_cast<Event*>(event)->reached(block);
  }

  void copy(int32_t index, const spw_copy& copy) {
    enter();
    if (copy.rows == 0 || copy.row_bytes == 0) return;
    queue(index).add("copy", [&] {
      if (index == SPW_QUEUE_COPY) return Copier::copy_in_turn(link_.stream(), copy);
      copier_.copy_at_once({gpu_, compute_.stream()}, copy);
    });
  }

  static void check(const spw_operation& operation) { check_supported(operation); }
  uint64_t scratch_bytes(const spw_operation& operation) const {
    return cuda::scratch_bytes(gpu_, operation);
  }
  uint64_t packed_bytes(uint64_t tokens, uint64_t columns, uint64_t weight_types) const {
    return cuda::packed_bytes(gpu_, tokens, columns, weight_types);
  }
  void run(const spw_run& run) {
    enter();
    compute_.add(run.operation_count == 1 ? run.operations->name : "run", [&] {
      graphs_.run(run, compute_.stream(), [&](cudaStream_t stream) {
        launch_run({gpu_, stream}, blas_, run);
      });
    });
  }

 private:
  // Makes this GPU the calling thread's, as each call of CUDA needs.
  void enter() const { cudaSetDevice(gpu_.ordinal); }
  Queue& queue(int32_t index) { return index == SPW_QUEUE_COPY ? link_ : compute_; }

  spw_device device_{sizeof(spw_device)};
  uint64_t display_bytes_ = 0;
  Gpu gpu_;
  Regions regions_;
  Copier copier_;
  Blas blas_;
  Graphs graphs_;
  // Last, so that their work ends before anything that it uses is freed.
  Queue compute_;
  Queue link_;
};

constexpr std::array cuda_options{
    spw_option{"display_margin", SPW_OPTION_INTEGER, "512",
               "MiB of VRAM to leave free on a GPU that drives a display"},
    spw_option{"gpu", SPW_OPTION_TEXT, "auto",
               "Which of the visible GPUs to use, from 0; auto is all that can run this build"},
    spw_option{"products", SPW_OPTION_TEXT, "timed",
               "Which kernels multiply: fixed, timed on this GPU, or always matvec, bf16, int8, "
               "cublas or cublas-fp16"},
};

}  // namespace
}  // namespace spw::cuda

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<spw::cuda::CudaKernels>(
      "kernels-cuda", "Computes on an NVIDIA GPU", spw::cuda::cuda_options,
      spw::find_kernels<spw::cuda::CudaKernels>);
  return &plugin;
}
