// A drive lent by vfio-pci. The IOMMU confines it to the pages that are mapped here.
#include <fmt/core.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <cstring>

#include "hardware/pci_function.hpp"

namespace spw::nvme {

namespace {

class VfioDevice final : public PciFunction {
 public:
  explicit VfioDevice(const PciDevice& pci) : PciFunction(pci, "vfio-pci", "") {
    attach_group();
    read_usable_ranges();
    device_ = Descriptor(ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, pci_.address().c_str()));
    if (!device_) refuse("get a descriptor");
    start(region(VFIO_PCI_CONFIG_REGION_INDEX), region(VFIO_PCI_BAR0_REGION_INDEX));
  }
  ~VfioDevice() override { stop_dma(); }

  std::vector<BusRun> map(std::span<std::byte> pages) override {
    const vfio_iommu_type1_dma_map request{
        sizeof request, VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        reinterpret_cast<uintptr_t>(pages.data()), free_address(pages.size()), pages.size()};
    if (ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) != 0) {
      refuse(fmt::format("pin {} KiB", pages.size() >> 10),
             "Raise `ulimit -l`; `spillway doctor` says how.");
    }
    mapped_[request.iova] = request.size;
    return {{pages.data(), pages.size(), request.iova}};
  }

  void unmap(const BusRun& first) noexcept override {
    vfio_iommu_type1_dma_unmap request{sizeof request, 0, first.bus_address, first.bytes};
    if (ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request) == 0) mapped_.erase(request.iova);
  }

 private:
  void attach_group() {
    container_ = Descriptor(open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC));
    if (!container_) refuse("open /dev/vfio/vfio");
    const std::string path = "/dev/vfio/" + pci_.iommu_group();
    group_ = Descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!group_) {
      refuse("open " + path, errno == EBUSY ? "Another program is using it."
                                            : "`spillway nvme bind --user NAME` grants access.");
    }
    vfio_group_status status{sizeof status, 0};
    if (ioctl(group_.get(), VFIO_GROUP_GET_STATUS, &status) != 0) refuse("query " + path);
    if ((status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
      throw Failure(SPW_UNSUPPORTED,
                    fmt::format("Another device in the IOMMU group of {} is in use by the kernel. "
                                "`spillway doctor` names it.",
                                name()));
    }
    const int container = container_.get();
    if (ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0 ||
        ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) {
      refuse("set up the IOMMU", errno == ENODEV
                                     ? "Run `sudo modprobe vfio_iommu_type1`."
                                     : "Interrupt remapping must be on in the firmware.");
    }
  }

  // The rest of the address space is beyond the IOMMU, or reserved for interrupts.
  void read_usable_ranges() {
    std::vector<uint64_t> storage(1024);
    auto* info = reinterpret_cast<vfio_iommu_type1_info*>(storage.data());
    info->argsz = storage.size() * sizeof storage[0];
    if (ioctl(container_.get(), VFIO_IOMMU_GET_INFO, info) != 0) refuse("query the IOMMU");
    // Capabilities are not aligned, so they are copied out.
    const auto* bytes = reinterpret_cast<const std::byte*>(info);
    vfio_iommu_type1_info_cap_iova_range capability{};
    for (uint32_t at = info->cap_offset; at != 0; at = capability.header.next) {
      std::memcpy(&capability, bytes + at, sizeof capability);
      if (capability.header.id != VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) continue;
      usable_.resize(capability.nr_iovas);
      std::memcpy(usable_.data(), bytes + at + sizeof capability,
                  usable_.size() * sizeof usable_[0]);
    }
  }

  // The first gap that fits. Aligned, so that the IOMMU can use huge pages; never 0.
  uint64_t free_address(uint64_t bytes) const {
    for (const vfio_iova_range& range : usable_) {
      uint64_t start = round_up(std::max<uint64_t>(range.start, 1), huge_page_bytes);
      for (auto next = mapped_.lower_bound(start);
           next != mapped_.end() && next->first < start + bytes; ++next) {
        start = round_up(next->first + next->second, huge_page_bytes);
      }
      if (start + bytes - 1 <= range.end) return start;
    }
    throw Failure(SPW_NO_MEMORY, fmt::format("The IOMMU reports no room for {} bytes.", bytes));
  }

  Window region(uint32_t index) const {
    vfio_region_info info{.argsz = sizeof info, .index = index};
    if (ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info) != 0) refuse("query a region");
    return {device_.get(), info.offset, info.size};
  }

  Descriptor container_;
  Descriptor group_;
  Descriptor device_;
  std::vector<vfio_iova_range> usable_;
  std::map<uint64_t, uint64_t> mapped_;  // bus address to bytes
};

}  // namespace

std::unique_ptr<Device> open_vfio_device(const PciDevice& pci) {
  return std::make_unique<VfioDevice>(pci);
}

}  // namespace spw::nvme
