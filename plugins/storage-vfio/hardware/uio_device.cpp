// A drive lent by uio_pci_generic, which is given physical addresses. Nothing confines it.
#include <fmt/core.h>
#include <liburing.h>
#include <sys/file.h>

#include "hardware/pci_function.hpp"

namespace spw::nvme {

namespace {

// mlock keeps pages in RAM but lets the kernel move them. Registering them with an io_uring is the
// one way for a process to fix their physical addresses.
class PinnedPages {
 public:
  explicit PinnedPages(std::span<std::byte> pages) {
    constexpr uint64_t largest_part = 1 << 30;
    std::vector<iovec> parts;
    for (uint64_t start = 0; start < pages.size(); start += largest_part) {
      parts.push_back({&pages[start], std::min(largest_part, pages.size() - start)});
    }
    int status = io_uring_queue_init(1, &ring_, 0);
    if (status == 0) {
      status = io_uring_register_buffers(&ring_, parts.data(), parts.size());
      if (status == 0) return;
      io_uring_queue_exit(&ring_);
    }
    throw Failure(SPW_UNSUPPORTED,
                  "Without an IOMMU, pages are pinned through io_uring, which "
                  "fails: " +
                      error_text(-status));
  }
  PinnedPages(const PinnedPages&) = delete;
  PinnedPages& operator=(const PinnedPages&) = delete;
  ~PinnedPages() { io_uring_queue_exit(&ring_); }

 private:
  io_uring ring_{};
};

class UioDevice final : public PciFunction {
 public:
  explicit UioDevice(const PciDevice& pci) : PciFunction(pci, "uio_pci_generic", " --no-iommu") {
    if (!pci_.iommu_group().empty() && pci_.attribute("iommu_group/type") != "identity") {
      throw Failure(SPW_BAD_INPUT, fmt::format("An IOMMU translates for {}. Bind it without "
                                               "--no-iommu, and drop the option unsafe_no_iommu.",
                                               name()));
    }
    configuration_ = open_node(pci_.folder / "config", O_RDWR);
    if (flock(configuration_.get(), LOCK_EX | LOCK_NB) != 0) {
      refuse("take the lock", "Another program is using it.");
    }
    // The kernel turns bus mastering off whenever this is closed, even by a crash.
    const auto node = std::filesystem::directory_iterator(pci_.folder / "uio")->path().filename();
    lease_ = open_node("/dev" / node, O_RDWR);
    registers_ = open_node(pci_.folder / "resource0", O_RDWR);
    page_table_ = open_node("/proc/self/pagemap", O_RDONLY);
    start({configuration_.get()},
          {registers_.get(), 0, std::filesystem::file_size(pci_.folder / "resource0")});
  }
  ~UioDevice() override { stop_dma(); }

  std::vector<BusRun> map(std::span<std::byte> pages) override {
    auto pinned = std::make_unique<PinnedPages>(pages);
    std::vector<uint64_t> entries(pages.size() / page_bytes);
    const auto bytes = static_cast<ssize_t>(entries.size() * sizeof entries[0]);
    const uint64_t first = reinterpret_cast<uintptr_t>(pages.data()) / page_bytes;
    if (pread(page_table_.get(), entries.data(), bytes, static_cast<off_t>(first * 8)) != bytes) {
      refuse("look up physical addresses");
    }
    std::vector<BusRun> runs;
    for (size_t i = 0; i < entries.size(); ++i) {
      // Bit 63 is "present", and bits 0 to 54 are the frame, which only root is shown.
      const uint64_t physical = (entries[i] & ((uint64_t{1} << 55) - 1)) * page_bytes;
      if (entries[i] >> 63 == 0 || physical == 0) {
        throw Failure(SPW_UNSUPPORTED, "Without an IOMMU, the driver must run as root.");
      }
      if (runs.empty() || runs.back().bus_address + runs.back().bytes != physical) {
        runs.push_back({&pages[i * page_bytes], 0, physical});
      }
      runs.back().bytes += page_bytes;
    }
    pinned_[pages.data()] = std::move(pinned);
    return runs;
  }

  void unmap(const BusRun& first) noexcept override { pinned_.erase(first.address); }

 private:
  Descriptor open_node(const std::filesystem::path& path, int mode) const {
    Descriptor descriptor(open(path.c_str(), mode | O_CLOEXEC));
    if (!descriptor) refuse("open " + path.string(), "Without an IOMMU, run as root.");
    return descriptor;
  }

  std::map<std::byte*, std::unique_ptr<PinnedPages>> pinned_;
  Descriptor configuration_;
  Descriptor lease_;
  Descriptor registers_;
  Descriptor page_table_;
};

}  // namespace

std::unique_ptr<Device> open_uio_device(const PciDevice& pci) {
  return std::make_unique<UioDevice>(pci);
}

}  // namespace spw::nvme
