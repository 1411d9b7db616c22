#include "hardware/pci_function.hpp"

#include <fmt/core.h>
#include <linux/pci_regs.h>

#include <thread>

#include "driver/queue_pair.hpp"

namespace spw::nvme {

PciFunction::PciFunction(PciDevice pci, const std::string& driver, const std::string& bind_flag)
    : pci_(std::move(pci)) {
  if (!pci_.is_nvme()) {
    throw Failure(SPW_BAD_INPUT, fmt::format("There is no NVMe drive at {}. `spillway nvme list` "
                                             "shows those that there are.",
                                             pci_.address()));
  }
  if (pci_.driver() != driver) {
    throw Failure(SPW_BAD_INPUT,
                  fmt::format("The drive {0} is not bound to {1}. Run `sudo spillway nvme bind "
                              "{0}{2}`, or use storage-uring.",
                              pci_.address(), driver, bind_flag));
  }
}

uint32_t PciFunction::read(uint32_t offset) {
  return acquire(reinterpret_cast<uint32_t*>(bar_.data() + offset));
}

void PciFunction::write(uint32_t offset, uint32_t value) {
  publish(reinterpret_cast<uint32_t*>(bar_.data() + offset), value);
}

void PciFunction::start_dma() {
  if (!change_command(PCI_COMMAND_MASTER, 0)) refuse("enable bus mastering");
}

void PciFunction::stop_dma() noexcept { change_command(0, PCI_COMMAND_MASTER); }

void PciFunction::start(Window configuration_space, Window registers) {
  configuration_ = configuration_space;
  wake();
  if (!change_command(PCI_COMMAND_MEMORY | PCI_COMMAND_INTX_DISABLE, PCI_COMMAND_MASTER)) {
    refuse("enable the registers");
  }
  bar_ = Mapping(registers.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, registers.descriptor,
                 registers.offset);
  if (!bar_) refuse("map the registers");
}

void PciFunction::refuse(const std::string& action, const std::string& advice) const {
  const std::string cause = error_text();
  throw Failure(SPW_UNSUPPORTED, fmt::format("Cannot {} for {}: {}.{}{}", action, name(), cause,
                                             advice.empty() ? "" : " ", advice));
}

// All ones on failure, as from a device that is gone.
uint16_t PciFunction::read_configuration(uint32_t offset) const {
  uint16_t value = 0;
  const auto position = static_cast<off_t>(configuration_.offset + offset);
  return pread(configuration_.descriptor, &value, 2, position) == 2 ? value : 0xffff;
}

bool PciFunction::write_configuration(uint32_t offset, uint16_t value) const {
  const auto position = static_cast<off_t>(configuration_.offset + offset);
  return pwrite(configuration_.descriptor, &value, 2, position) == 2;
}

bool PciFunction::change_command(uint16_t set, uint16_t clear) const {
  return write_configuration(PCI_COMMAND, (read_configuration(PCI_COMMAND) | set) & ~clear);
}

// From D3hot to D0, which takes 10 ms [PCI Power Management 1.2, 5.6.1].
void PciFunction::wake() const {
  uint32_t capability = read_configuration(PCI_CAPABILITY_LIST) & 0xfc;
  // The list of a device that is gone never ends.
  for (int hops = 0; capability != 0 && hops < 48; ++hops) {
    const uint16_t id_and_next = read_configuration(capability);
    if ((id_and_next & 0xff) == PCI_CAP_ID_PM) {
      const uint16_t control = read_configuration(capability + PCI_PM_CTRL);
      if ((control & PCI_PM_CTRL_STATE_MASK) == 0) return;
      if (!write_configuration(capability + PCI_PM_CTRL, control & ~PCI_PM_CTRL_STATE_MASK)) {
        refuse("leave the power state D3");
      }
      return std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    capability = id_and_next >> 8 & 0xfc;
  }
}

}  // namespace spw::nvme
