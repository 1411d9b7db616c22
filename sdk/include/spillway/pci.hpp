// PCI devices as sysfs shows them.
#pragma once

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace spw {

// The first line of a file under /sys or /proc, without its padding. Empty when there is none.
inline std::string attribute_text(const std::filesystem::path& file) {
  std::ifstream stream(file);
  std::string line;
  std::getline(stream >> std::ws, line);
  return line.erase(line.find_last_not_of(' ') + 1);
}

// "0000:01:00.0" for that, for lspci's "01:00.0", and for either in capitals.
inline std::optional<std::string> full_pci_address(const std::string& text) {
  const std::string whole = text.find(':') == text.rfind(':') ? "0:" + text : text;
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned slot = 0;
  unsigned function = 0;
  char rest = 0;
  if (std::sscanf(whole.c_str(), "%x:%x:%x.%1u %c", &domain, &bus, &slot, &function, &rest) != 4) {
    return std::nullopt;
  }
  char address[40];
  std::snprintf(address, sizeof address, "%04x:%02x:%02x.%x", domain, bus, slot, function);
  return address;
}

struct PciDevice {
  std::filesystem::path folder;  // in /sys/bus/pci/devices

  std::string address() const { return folder.filename(); }
  std::string attribute(const char* name) const { return attribute_text(folder / name); }
  bool is_nvme() const { return attribute("class") == "0x010802"; }
  // These two are empty when there is none.
  std::string driver() const { return link_name("driver"); }
  std::string iommu_group() const { return link_name("iommu_group"); }

 private:
  std::string link_name(const char* link) const {
    std::error_code missing;
    return std::filesystem::read_symlink(folder / link, missing).filename();
  }
};

}  // namespace spw
