// GPUDirect Storage: cuFile reads into VRAM. Reads into RAM are plain ones.
#include <cuda_runtime_api.h>
#include <cufile.h>

#include <array>
#include <map>

#include "spillway/file.hpp"
#include "spillway/reader_pool.hpp"

namespace spw::gds {

namespace {

void require(CUfileError_t result, const std::string& action) {
  if (result.err == CU_FILE_SUCCESS || result.err == CU_FILE_DRIVER_ALREADY_OPEN) return;
  throw Failure(SPW_UNSUPPORTED, "cuFile cannot " + action + ": " +
                                     cufileop_status_error(result.err) + ". Use storage-uring.");
}

// cuFile works in the calling thread's context.
void enter_context_of(const void* device_memory) {
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, device_memory) != cudaSuccess ||
      attributes.type != cudaMemoryTypeDevice || cudaSetDevice(attributes.device) != cudaSuccess) {
    throw Failure(SPW_UNSUPPORTED, "storage-gds needs kernels-cuda as kernels.device.");
  }
}

// Either the nvidia-fs module or the kernel's own peer-to-peer DMA has to serve the drive.
bool driver_has_direct_path() {
  CUfileDrvProps_t properties{};
  require(cuFileDriverGetProperties(&properties), "describe its driver");
  constexpr unsigned nvme_peer_to_peer = 1U << 11;  // which older headers do not name
  const auto& module = properties.nvfs;
  return (module.dstatusflags & nvme_peer_to_peer) != 0 ||
         (module.major_version != 0 && module.dstatusflags != 0);
}

struct GdsShard : Shard {
  explicit GdsShard(const std::string& path) : plain(path), direct(path) {
    name = path;
    bytes = plain.bytes();
    flags = SPW_SHARD_READS_TO_DEVICE;
    direct.go_direct();
    CUfileDescr_t description{};
    description.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD;
    description.handle.fd = direct.descriptor();
    refusal = cuFileHandleRegister(&handle, &description).err;
  }
  GdsShard(const GdsShard&) = delete;
  GdsShard& operator=(const GdsShard&) = delete;
  ~GdsShard() override {
    if (refusal == CU_FILE_SUCCESS) cuFileHandleDeregister(handle);
  }

  // What cuFile's compatibility mode does, for a file that it will not take even in that mode.
  void copy_through_ram(const Piece& piece) const {
    const uint64_t lead = piece.offset % page_bytes;
    const Mapping staging = Mapping::anonymous(lead + piece.bytes);
    direct.read(piece.offset - lead, lead + piece.bytes, staging.data());
    cudaError_t result = cudaMemcpyAsync(piece.destination, staging.data() + lead, piece.bytes,
                                         cudaMemcpyHostToDevice, cudaStreamPerThread);
    if (result == cudaSuccess) result = cudaStreamSynchronize(cudaStreamPerThread);
    if (result == cudaSuccess) return;
    throw Failure(SPW_FAILED, "cannot copy " + name + " to VRAM: " + cudaGetErrorString(result));
  }

  File plain;
  File direct;
  CUfileHandle_t handle = nullptr;
  CUfileOpError refusal = CU_FILE_SUCCESS;
};

class GdsStorage final : public Storage {
 public:
  // The driver belongs to the process, and closes with it.
  GdsStorage(Host host, const Options& options)
      : Storage(host),
        pool_(integer_between(options, "threads", 1, 256),
              integer_between(options, "request_size", page_bytes, 64 << 20),
              [this](const Piece& piece) { transfer(piece); }) {
    require(cuFileDriverOpen(), "start");
  }
  ~GdsStorage() override {
    pool_.drain();
    for (const auto& buffer : buffers_) cuFileBufDeregister(buffer.first);
  }

  static void probe(Host /*host*/) {
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaSuccess) return;
    throw Failure(SPW_UNSUPPORTED,
                  std::string("no GPU can be used: ") + cudaGetErrorString(result));
  }

  std::unique_ptr<Shard> open(const std::string& path) override {
    auto shard = std::make_unique<GdsShard>(path);
    const auto compatibility_mode = [&](const std::string& cause) {
      host().log(SPW_LOG_WARNING, path + " is read in compatibility mode, through RAM: " + cause +
                                      ". storage-uring is the better choice here.");
    };
    if (shard->refusal != CU_FILE_SUCCESS) {
      compatibility_mode(std::string("cuFile does not take it (") +
                         cufileop_status_error(shard->refusal) +
                         "), as happens in RAM and without /run/udev");
    } else if (!driver_has_direct_path()) {
      compatibility_mode("neither nvidia-fs nor PCI peer-to-peer DMA serves this machine's drives");
    } else if (shard->direct.alignment() == 1 || shard->direct.in_ram()) {
      compatibility_mode("its file system does not read straight from a drive");
    } else {
      host().log(SPW_LOG_INFO,
                 "cuFile has the direct path from the drive to VRAM for " + path + ".");
    }
    return shard;
  }

  void register_buffer(std::span<std::byte> buffer, int32_t memory) override {
    if (memory != SPW_MEMORY_DEVICE) return;
    enter_context_of(buffer.data());
    const CUfileError_t result = cuFileBufRegister(buffer.data(), buffer.size(), 0);
    if (result.err != CU_FILE_SUCCESS) {
      return host().log(SPW_LOG_INFO, std::string("cuFile reads through buffers of its own: ") +
                                          cufileop_status_error(result.err) + ".");
    }
    const std::lock_guard lock(mutex_);
    buffers_[buffer.data()] = buffer.size();
  }

  void unregister_buffer(void* address) noexcept override {
    const std::lock_guard lock(mutex_);
    if (buffers_.erase(static_cast<std::byte*>(address)) != 0) cuFileBufDeregister(address);
  }

  Reader& reader() override { return pool_; }

 private:
  void transfer(const Piece& piece) {
    const auto& shard = static_cast<const GdsShard&>(*piece.shard);
    if (piece.memory == SPW_MEMORY_HOST) {
      return shard.plain.read(piece.offset, piece.bytes, piece.destination);
    }
    enter_context_of(piece.destination);
    if (shard.refusal != CU_FILE_SUCCESS) return shard.copy_through_ram(piece);
    std::byte* base = base_of(piece);
    for (uint64_t done = 0; done < piece.bytes;) {
      const uint64_t offset = piece.offset + done;
      const ssize_t result =
          cuFileRead(shard.handle, base, piece.bytes - done, static_cast<off_t>(offset),
                     piece.destination + done - base);
      if (result < -CUFILEOP_BASE_ERR) {
        shard.plain.require_unchanged();
        throw Failure(SPW_FAILED, "cannot read " + shard.name + " at byte " +
                                      std::to_string(offset) + ": " + CUFILE_ERRSTR(result));
      }
      done += shard.plain.progress(result == -1 ? -errno : result, offset, piece.bytes - done);
    }
    shard.plain.require_unchanged();
  }

  // cuFile knows a registered buffer only by its first byte.
  std::byte* base_of(const Piece& piece) {
    const std::lock_guard lock(mutex_);
    const auto after = buffers_.upper_bound(piece.destination);
    if (after == buffers_.begin()) return piece.destination;
    const auto [start, bytes] = *std::prev(after);
    return piece.destination + piece.bytes <= start + bytes ? start : piece.destination;
  }

  std::mutex mutex_;
  std::map<std::byte*, uint64_t> buffers_;
  ReaderPool pool_;
};

constexpr std::array gds_options{
    spw_option{"threads", SPW_OPTION_INTEGER, "8", "Reads under way at once"},
    spw_option{"request_size", SPW_OPTION_SIZE, "4MiB", "The most that one request reads"},
};

}  // namespace

}  // namespace spw::gds

const spw_plugin* spw_plugin_entry() {
  using spw::gds::GdsStorage;
  static constexpr spw_plugin plugin =
      spw::make_plugin<GdsStorage>("storage-gds", "Reads into VRAM with GPUDirect Storage",
                                   spw::gds::gds_options, spw::Storage::find_interface<GdsStorage>);
  return &plugin;
}
