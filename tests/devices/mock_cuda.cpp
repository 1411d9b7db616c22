// CUDA, its driver and cuBLAS for three GPUs that compute nothing, the second too old to be used,
// and the third with a display.
// Each handle and address remembers the device that was current when it was made. A call on it
// while another is current ends the process, and so does a launch beyond the card's limits.
#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

namespace mock {
namespace {

constexpr std::array capabilities{120, 35, 120};
// Whose code and limits the usable ones have. A build may be for no older card than its machine's.
int generation = 120;
size_t memory_bytes = 704 << 20;
constexpr int usual_shared_bytes = 48 << 10;
constexpr size_t granule_bytes = 4096;
// Far from the host's own, and never touched.
constexpr CUdeviceptr first_address = CUdeviceptr{1} << 56;
constexpr CUdeviceptr addresses_of_each = CUdeviceptr{1} << 48;

thread_local int current = 0;
std::array<std::atomic<uint64_t>, capabilities.size()> reserved{};
std::array<std::atomic<uint64_t>, capabilities.size()> launches{};
std::array<std::atomic<uint64_t>, capabilities.size()> products{};
std::mutex pinning;
std::map<void*, unsigned> pinned;                          // with their flags
std::map<std::pair<int, const void*>, int> shared_limits;  // of a kernel on a device

// From the table of compute capabilities in the CUDA C++ Programming Guide.
int most_shared_bytes() { return (generation == 75 ? 64 : generation == 90 ? 227 : 99) << 10; }

int& shared_limit(const void* kernel) {
  return shared_limits.try_emplace({current, kernel}, usual_shared_bytes).first->second;
}

struct Handle {
  int device = current;
};

void require(bool holds, const char* call = __builtin_FUNCTION()) {
  if (holds) return;
  std::fprintf(stderr, "wrong while GPU %d is current: %s\n", current, call);
  std::abort();
}

cudaError_t use(const void* handle, const char* call = __builtin_FUNCTION()) {
  require(static_cast<const Handle*>(handle)->device == current, call);
  return cudaSuccess;
}

template <class Pointer>
cudaError_t create(Pointer* handle) {
  *handle = reinterpret_cast<Pointer>(new Handle);
  return cudaSuccess;
}

cudaError_t destroy(void* handle, const char* call = __builtin_FUNCTION()) {
  use(handle, call);
  delete static_cast<Handle*>(handle);
  return cudaSuccess;
}

CUresult use_address(CUdeviceptr address, const char* call = __builtin_FUNCTION()) {
  require((address - first_address) / addresses_of_each == static_cast<CUdeviceptr>(current), call);
  return CUDA_SUCCESS;
}

void use_address(const void* address, const char* call = __builtin_FUNCTION()) {
  use_address(reinterpret_cast<CUdeviceptr>(address), call);
}

cudaError_t copy(void* to, const void* from, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind != cudaMemcpyDeviceToHost) use_address(to);
  if (kind != cudaMemcpyHostToDevice) use_address(from);
  return use(stream);
}

CUresult granularity(size_t* bytes, const CUmemAllocationProp* /*of*/, int /*option*/) {
  *bytes = granule_bytes;
  return CUDA_SUCCESS;
}
CUresult reserve(CUdeviceptr* start, size_t bytes) {
  *start = first_address + current * addresses_of_each + reserved[current].fetch_add(bytes);
  return CUDA_SUCCESS;
}
CUresult create_memory(void* /*memory*/, size_t /*bytes*/, const CUmemAllocationProp* properties) {
  require(properties->location.id == current);
  return CUDA_SUCCESS;
}
CUresult set_access(CUdeviceptr start, size_t /*bytes*/, const CUmemAccessDesc* access) {
  require(access->location.id == current);
  return use_address(start);
}
CUresult on_range(CUdeviceptr start) { return use_address(start); }
int succeed() { return 0; }

int create_blas(cublasLtHandle_t* handle) { return create(handle); }
int destroy_blas(cublasLtHandle_t handle) { return destroy(handle); }
int choose_product(cublasLtHandle_t handle, void*, void*, void*, void*, void*, void*, int, void*,
                   int* choices) {
  *choices = 1;
  return use(handle);
}
int multiply(cublasLtHandle_t handle, void*, void*, const void* weights, void*, const void* in,
             void*, void*, void*, void*, void* out, void*, void*, void*, size_t,
             cudaStream_t stream) {
  for (const void* matrix : {weights, in, static_cast<const void*>(out)}) use_address(matrix);
  ++products[current];
  use(handle);
  return use(stream);
}

template <class Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace
}  // namespace mock

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void mock_cards(int generation, size_t memory_bytes) {
  mock::generation = generation;
  mock::memory_bytes = memory_bytes;
  mock::shared_limits.clear();
}
uint64_t mock_launches(int device) { return mock::launches[device]; }
uint64_t mock_products(int device) { return mock::products[device]; }
size_t mock_pinned_ranges() { return mock::pinned.size(); }

void* __wrap_dlopen(const char* /*name*/, int /*flags*/) { return &mock::pinned; }
void* __wrap_dlsym(void* /*library*/, const char* name) {
  using namespace mock;
  static const std::map<std::string_view, void*> functions{
      {"cuMemGetAllocationGranularity", address_of(granularity)},
      {"cuMemAddressReserve", address_of(reserve)},
      {"cuMemAddressFree", address_of(on_range)},
      {"cuMemCreate", address_of(create_memory)},
      {"cuMemMap", address_of(on_range)},
      {"cuMemUnmap", address_of(on_range)},
      {"cuMemSetAccess", address_of(set_access)},
      {"cublasLtCreate", address_of(create_blas)},
      {"cublasLtDestroy", address_of(destroy_blas)},
      {"cublasLtMatmulAlgoGetHeuristic", address_of(choose_product)},
      {"cublasLtMatmul", address_of(multiply)}};
  return functions.contains(name) ? functions.at(name) : address_of(succeed);
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaGetDeviceCount(int* count) {
  *count = mock::capabilities.size();
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  mock::current = device;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor   ? mock::capabilities.at(device) / 10
           : attribute == cudaDevAttrComputeCapabilityMinor ? mock::capabilities.at(device) % 10
           : attribute == cudaDevAttrKernelExecTimeout      ? static_cast<int>(device == 2)
           : attribute == cudaDevAttrMultiProcessorCount    ? 80
                                                            : mock::most_shared_bytes();
  return cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::snprintf(properties->name, sizeof properties->name, "Mock %d", device);
  return cudaSuccess;
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = mock::memory_bytes;
  return cudaSuccess;
}
cudaError_t cudaSetDeviceFlags(unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit /*limit*/, size_t /*value*/) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  attributes->ptxVersion = mock::generation;
  attributes->maxDynamicSharedSizeBytes = mock::shared_limit(kernel);
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  // A lower limit could be too low for a launch that a graph holds.
  mock::require(bytes >= mock::shared_limit(kernel) && bytes <= mock::most_shared_bytes());
  mock::shared_limit(kernel) = bytes;
  return cudaSuccess;
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  const auto within = [](uint64_t count, uint64_t most) { return count > 0 && count <= most; };
  const dim3 grid = config->gridDim;
  mock::require(within(grid.x, INT32_MAX) && within(grid.y, UINT16_MAX) &&
                within(grid.z, UINT16_MAX));
  mock::require(within(config->blockDim.x, 1024));
  mock::require(std::cmp_less_equal(config->dynamicSmemBytes, mock::shared_limit(kernel)));
  ++mock::launches[mock::current];
  return mock::use(config->stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return mock::create(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return mock::destroy(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return mock::use(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  mock::use(event);
  return mock::use(stream);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return mock::create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return mock::destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  mock::use(event);
  return mock::use(stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return mock::use(event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return mock::use(event); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 0.01F;
  mock::use(start);
  return mock::use(end);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return mock::use(stream);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  mock::use(stream);
  return mock::create(graph);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
  mock::use(graph);
  return mock::create(made);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  mock::use(graph);
  return mock::use(stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return mock::destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return mock::destroy(graph); }

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  CUdeviceptr start = 0;
  mock::reserve(&start, (bytes / mock::granule_bytes + 1) * mock::granule_bytes);
  *memory = reinterpret_cast<void*>(start);
  return cudaSuccess;
}
cudaError_t cudaFree(void* memory) {
  mock::use_address(memory);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* memory, int, size_t, cudaStream_t stream) {
  mock::use_address(memory);
  return mock::use(stream);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return mock::copy(to, from, kind, stream);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t, const void* from, size_t, size_t, size_t,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return mock::copy(to, from, kind, stream);
}

cudaError_t cudaHostRegister(void* address, size_t, unsigned flags) {
  const std::lock_guard lock(mock::pinning);
  return mock::pinned.emplace(address, flags).second ? cudaSuccess
                                                     : cudaErrorHostMemoryAlreadyRegistered;
}
cudaError_t cudaHostGetDevicePointer(void** mapped, void* address, unsigned) {
  const std::lock_guard lock(mock::pinning);
  mock::require((mock::pinned.at(address) & cudaHostRegisterPortable) != 0);
  *mapped = address;
  return cudaSuccess;
}
cudaError_t cudaHostUnregister(void* address) {
  const std::lock_guard lock(mock::pinning);
  mock::require(mock::pinned.erase(address) == 1);
  return cudaSuccess;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
