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
#include "spillway/sized.hpp"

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
  ~CudaKernels() { cudaSetDevice(gpu_.ordinal); }

  // The instance, with its GPU made the calling thread's.
  static CudaKernels& enter(void* self) {
    auto& kernels = *static_cast<CudaKernels*>(self);
    cudaSetDevice(kernels.gpu_.ordinal);
    return kernels;
  }

  const Gpu& gpu() const { return gpu_; }
  Regions& regions() { return regions_; }
  Copier& copier() { return copier_; }
  Queue& queue(int32_t index) { return index == SPW_QUEUE_COPY ? link_ : compute_; }

  spw_device describe() const {
    spw_device device = device_;
    require(cudaMemGetInfo(&device.free_bytes, &device.total_bytes), "ask for the free VRAM");
    device.free_bytes -= std::min(device.free_bytes, display_bytes_);
    return device;
  }

  void copy(int32_t index, const spw_copy& copy) {
    if (copy.rows == 0 || copy.row_bytes == 0) return;
    queue(index).add("copy", [&] {
      if (index == SPW_QUEUE_COPY) return Copier::copy_in_turn(link_.stream(), copy);
      copier_.copy_at_once({gpu_, compute_.stream()}, copy);
    });
  }

  void run(const spw_run& run) {
    compute_.add(run.operation_count == 1 ? run.operations->name : "run", [&] {
      graphs_.run(run, compute_.stream(), [&](cudaStream_t stream) {
        launch_run({gpu_, stream}, blas_, run);
      });
    });
  }

 private:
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

constexpr auto enter = CudaKernels::enter;

constexpr spw_kernels kernels_table{
    sizeof(spw_kernels),
    [](void* self, spw_device* device, spw_error* error) {
      return guard(error, [&] {
        const spw_device ours = enter(self).describe();
        copy_sized(device, &ours);
      });
    },
    [](void* self, uint64_t most_bytes, void** region, spw_error* error) {
      return guard(error, [&] { *region = enter(self).regions().reserve(most_bytes); });
    },
    [](void* self, void* region, uint64_t bytes, spw_error* error) {
      return guard(error, [&] { enter(self).regions().resize(region, bytes); });
    },
    [](void* self, void* region) { enter(self).regions().release(region); },
    [](void* self, void* address, uint64_t bytes, int32_t memory, void** mapped, spw_error* error) {
      return guard(error,
                   [&] { *mapped = enter(self).copier().register_memory(address, bytes, memory); });
    },
    [](void* self, void* address) { enter(self).copier().unregister_memory(address); },
    [](void* self, void** event, spw_error* error) {
      enter(self);
      return guard(error, [&] { *event = new Event; });
    },
    [](void* self, void* event) {
      enter(self);
      delete static_cast<Event*>(event);
    },
    [](void* self, int32_t queue, void* event, spw_error* error) {
      return guard(error, [&] {
        static_cast<Event*>(event)->record(enter(self).queue(queue), queue == SPW_QUEUE_COPY);
      });
    },
    [](void* self, int32_t queue, void* event, spw_error* error) {
      return guard(error, [&] { static_cast<Event*>(event)->await_in(enter(self).queue(queue)); });
    },
    [](void* self, void* event, int32_t block, int32_t* reached, spw_error* error) {
      enter(self);
      return guard(error, [&] { *reached = static_cast<Event*>(event)->reached(block != 0); });
    },
    [](void* self, int32_t queue, const spw_copy* copy, spw_error* error) {
      return guard(error, [&] { enter(self).copy(queue, read_sized(copy)); });
    },
    [](void*, const spw_operation* operation, spw_error* error) {
      return guard(error, [&] { check_supported(*operation); });
    },
    [](void* self, const spw_operation* operation) {
      return scratch_bytes(static_cast<CudaKernels*>(self)->gpu(), *operation);
    },
    [](void* self, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
      return packed_bytes(static_cast<CudaKernels*>(self)->gpu(), tokens, columns, weight_types);
    },
    [](void* self, const spw_run* run, spw_error* error) {
      return guard(error, [&] { enter(self).run(read_sized(run)); });
    }};

constexpr std::array cuda_options{
    spw_option{"display_margin", SPW_OPTION_INTEGER, "512",
               "MiB of VRAM to leave free on a GPU that drives a display"},
    spw_option{"gpu", SPW_OPTION_TEXT, "auto",
               "Which of the visible GPUs to use, from 0; auto is all that can run this build"},
    spw_option{"products", SPW_OPTION_TEXT, "fixed",
               "Which kernels multiply: fixed, timed on this GPU, or always matvec, bf16, int8, "
               "cublas or cublas-fp16"},
};

}  // namespace
}  // namespace spw::cuda

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<spw::cuda::CudaKernels>(
      "kernels-cuda", "Computes on an NVIDIA GPU", spw::cuda::cuda_options,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_KERNELS_INTERFACE ? &spw::cuda::kernels_table : nullptr;
      });
  return &plugin;
}
