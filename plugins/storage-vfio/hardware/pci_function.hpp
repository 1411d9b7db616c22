#pragma once

#include <memory>

#include "driver/device.hpp"
#include "spillway/pci.hpp"
#include "spillway/posix.hpp"

namespace spw::nvme {

// A descriptor through which part of a device is read, written or mapped.
struct Window {
  int descriptor = -1;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// What is the same whichever kernel driver lends the device: configuration space and BAR0.
class PciFunction : public Device {
 public:
  std::string name() const override { return "the drive " + pci_.address(); }
  uint32_t read(uint32_t offset) override;
  void write(uint32_t offset, uint32_t value) override;
  std::span<std::byte> bar() override { return bar_.range(); }
  int32_t bar_memory() const override { return SPW_MEMORY_IO; }
  void start_dma() override;
  void stop_dma() noexcept override;

 protected:
  // Refuses a device that is no NVMe drive, or is not bound to `driver`.
  PciFunction(PciDevice pci, const std::string& driver, const std::string& bind_flag);

  // Wakes the device and maps its registers.
  void start(Window configuration_space, Window registers);
  [[noreturn]] void refuse(const std::string& action, const std::string& advice = "") const;

  PciDevice pci_;

 private:
  uint16_t read_configuration(uint32_t offset) const;
  bool write_configuration(uint32_t offset, uint16_t value) const;
  bool change_command(uint16_t set, uint16_t clear) const;
  void wake() const;

  Window configuration_;
  Mapping bar_;
};

std::unique_ptr<Device> open_vfio_device(const PciDevice& pci);
// With no IOMMU between the drive and all of memory.
std::unique_ptr<Device> open_uio_device(const PciDevice& pci);

}  // namespace spw::nvme
