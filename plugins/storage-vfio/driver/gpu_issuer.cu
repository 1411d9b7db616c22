// GPU-issued reads: one GPU thread writes the commands, rings the doorbells and polls.
#include <cuda_runtime.h>

#include <string>

#include "driver/issuer.hpp"
#include "spillway/gpu_choice.hpp"

namespace spw::nvme {

namespace {

// About 10 ms. A kernel that never ended would block all that synchronises the device, such as
// freeing memory, and would hang the GPU if the drive went silent.
constexpr long long slice_cycles = 20'000'000;

// How far the GPU's addresses are from the CPU's.
struct Shifts {
  ptrdiff_t arena;
  ptrdiff_t doorbells;
};

template <class Pointee>
__device__ void shift(Pointee*& pointer, ptrdiff_t bytes) {
  pointer = reinterpret_cast<Pointee*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

__device__ void relocate(Pump& pump, Shifts by) {
  shift(pump.mailbox, by.arena);
  shift(pump.lists, by.arena);
  shift(pump.queue.commands, by.arena);
  shift(pump.queue.completions, by.arena);
  shift(pump.queue.command_doorbell, by.doorbells);
  shift(pump.queue.completion_doorbell, by.doorbells);
}

__global__ void run_pump(Pump* saved, Shifts shifts) {
  shift(saved, shifts.arena);
  Pump pump = *saved;
  relocate(pump, shifts);
  const long long start = clock64();
  while (pump.step() && acquire(&pump.mailbox->halt) == 0 && clock64() - start < slice_cycles) {
  }
  relocate(pump, {-shifts.arena, -shifts.doorbells});
  *saved = pump;
}

void require(cudaError_t result, const char* action, spw_status status = SPW_UNSUPPORTED) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  throw Failure(status, std::string("GPU-issued reads cannot ") + action + ": " +
                            cudaGetErrorString(result) + ". Set the option issuer to cpu.");
}

class Registration {
 public:
  Registration(void* address, size_t bytes, unsigned flags, const char* action) {
    require(cudaHostRegister(address, bytes, cudaHostRegisterMapped | flags), action);
    address_.reset(address);
    void* seen = nullptr;
    require(cudaHostGetDevicePointer(&seen, address, 0), action);
    shift_ = static_cast<char*>(seen) - static_cast<char*>(address);
  }
  ptrdiff_t shift() const { return shift_; }

 private:
  std::unique_ptr<void, decltype(&cudaHostUnregister)> address_{nullptr, cudaHostUnregister};
  ptrdiff_t shift_ = 0;
};

class GpuIssuer final : public Issuer {
 public:
  GpuIssuer(int gpu, Arena& arena, std::span<std::byte> doorbell_pages, int32_t doorbell_memory)
      : Issuer(arena),
        gpu_(gpu),
        queues_(&arena, sizeof arena, 0, "register the queues"),
        doorbells_(doorbell_pages.data(), doorbell_pages.size(),
                   doorbell_memory == SPW_MEMORY_IO ? cudaHostRegisterIoMemory : 0,
                   "register the drive's doorbells, which takes root and Above 4G Decoding") {
    int lowest = 0;
    int highest = 0;
    require(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "create a stream");
    require(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest),
            "create a stream");
  }
  ~GpuIssuer() override {
    halt();
    cudaStreamDestroy(stream_);
  }

  // A kernel ends when the drive is idle or its slice is over; the next takes up its state.
  void advance() override {
    if (acquire(&arena_.mailbox.reported) == arena_.mailbox.posted) return;
    require(cudaSetDevice(gpu_), "use the GPU", SPW_FAILED);
    const cudaError_t state = cudaStreamQuery(stream_);
    if (state == cudaErrorNotReady) return;
    require(state, "go on", SPW_FAILED);
    run_pump<<<1, 1, 0, stream_>>>(&arena_.pump, {queues_.shift(), doorbells_.shift()});
    require(cudaGetLastError(), "start their kernel", SPW_FAILED);
  }

  void halt() noexcept override {
    publish(&arena_.mailbox.halt, 1);
    cudaStreamSynchronize(stream_);
    publish(&arena_.mailbox.halt, 0);
  }

 private:
  int gpu_;
  Registration queues_;
  Registration doorbells_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Issuer> make_gpu_issuer(const std::string& gpu_option, Arena& arena,
                                        std::span<std::byte> doorbell_pages,
                                        int32_t doorbell_memory) {
  int count = 0;
  require(cudaGetDeviceCount(&count), "use the GPU");
  std::vector<int> capabilities;
  for (cudaDeviceProp next{}; std::ssize(capabilities) < count;) {
    require(cudaGetDeviceProperties(&next, static_cast<int>(capabilities.size())), "use the GPU");
    capabilities.push_back(10 * next.major + next.minor);
  }
  const int gpu = choose_gpu(gpu_option, capabilities, std::min({__CUDA_ARCH_LIST__}) / 10);
  require(cudaSetDevice(gpu), "use the GPU");
  return std::make_unique<GpuIssuer>(gpu, arena, doorbell_pages, doorbell_memory);
}

}  // namespace spw::nvme
