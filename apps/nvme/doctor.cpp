#include "nvme/doctor.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/units.hpp"

namespace spillway::nvme {

namespace {

Finding examine_link(const char* topic, const std::string& title, const PciDevice& device) {
  const auto links = links_of(device);
  if (!links) return {topic, title + " does not report its link, as in a virtual machine"};
  Finding finding{topic, title + ": " + links->actual.text()};
  if (links->actual == links->own) return finding;
  finding.fact += ", though it can do " + links->own.text();
  finding.fix =
      links->actual.lanes < links->own.lanes
          ? "Move it to a PCIe slot with all its lanes wired to the CPU. A card or an M.2 drive "
            "beside it may be taking half of them."
          : "Set the slot's PCIe generation to Auto in the firmware, or use a faster slot. The "
            "CPU or the board may go no higher.";
  return finding;
}

// Each line of `resource` starts with the address of a BAR or of a bridge's window.
Finding examine_above_4g(const std::vector<PciDevice>& devices) {
  for (const PciDevice& device : devices) {
    for (const std::string& line : lines_of(device.folder / "resource")) {
      if (std::strtoull(line.c_str(), nullptr, 16) >> 32 != 0) return {"Above 4G Decoding", "on"};
    }
  }
  return {"Above 4G Decoding", "off: no device lies above 4 GiB",
          "For GPU-issued reads and storage-gds, enable Above 4G Decoding in the firmware and "
          "turn CSM off."};
}

Finding examine_iommu(const fs::path& root, const std::vector<PciDevice>& devices) {
  const auto guarded = std::ranges::find_if(
      devices, [](const PciDevice& device) { return !device.iommu_group().empty(); });
  if (guarded == devices.end()) {
    return {"IOMMU", "off",
            "For storage-vfio, enable VT-d or AMD-Vi in the firmware, and add `intel_iommu=on "
            "iommu=pt` to the kernel's command line."};
  }
  const bool passes = std::ranges::any_of(devices, [](const PciDevice& device) {
    return device.attribute("iommu_group/type") == "identity";
  });
  Finding finding{"IOMMU", passes ? "on, passing the kernel's devices through" : "on, translating"};
  const std::vector<std::string> interrupts = lines_of(root / "proc/interrupts");
  const auto any_has = [&](const char* text) {
    return std::ranges::any_of(
        interrupts, [&](const std::string& line) { return line.find(text) != std::string::npos; });
  };
  // Only x86 has an IO-APIC, and it marks remapped interrupts so.
  if (any_has("IO-APIC") && !any_has(" IR-")) {
    finding.fact += ", without interrupt remapping";
    finding.fix = "For storage-vfio, enable interrupt remapping in the firmware.";
  } else if (!passes) {
    finding.fix = "Add `iommu=pt` to the kernel's command line: GPUDirect needs it.";
  }
  return finding;
}

Finding examine_group(const Drive& drive) {
  Finding finding{"IOMMU group", drive.title() + " is in group " + drive.pci.iommu_group()};
  const std::vector<PciDevice> mates = group_mates(drive.pci);
  if (mates.empty()) finding.fact += ", alone";
  for (const PciDevice& mate : mates) {
    finding.fact += fmt::format(", with {} ({})", mate.address(),
                                mate.driver().empty() ? "no driver" : mate.driver());
    if (!held_by_kernel(mate)) continue;
    finding.fix =
        "storage-vfio takes a whole group. Enable ACS in the firmware, or move the drive to a PCIe "
        "slot "
        "of the CPU's own.";
  }
  return finding;
}

Finding examine_memlock(const fs::path& root) {
  constexpr std::string_view label = "Max locked memory";
  std::string limit = "unlimited";
  for (const std::string& line : lines_of(root / "proc/self/limits")) {
    if (line.starts_with(label)) std::istringstream(line.substr(label.size())) >> limit;
  }
  if (limit == "unlimited") return {"Locked memory", limit};
  return {"Locked memory", binary_size(std::stoull(limit)) + " for users other than root",
          "Add `* - memlock unlimited` to /etc/security/limits.conf and log in again. Use "
          "LimitMEMLOCK=infinity for a service, and --ulimit memlock=-1 for a container."};
}

Finding examine_huge_pages(const fs::path& root) {
  const std::string file = "sys/kernel/mm/transparent_hugepage/enabled";
  const std::string modes = spw::attribute_text(root / file);
  for (const std::string mode : {"always", "madvise"}) {
    if (modes.find("[" + mode + "]") != std::string::npos) return {"Huge pages", "on: " + mode};
  }
  return {"Huge pages", "off, which slows loading and pinning",
          "Run `echo madvise | sudo tee /" + file + "`."};
}

Finding examine_io_uring(const fs::path& root) {
  const std::string disabled = spw::attribute_text(root / "proc/sys/kernel/io_uring_disabled");
  if (disabled.empty() || disabled == "0") return {"io_uring", "not switched off"};
  return {"io_uring", "switched off, so storage-uring reads with threads",
          "Run `sudo sysctl kernel.io_uring_disabled=0`."};
}

}  // namespace

std::vector<Finding> examine_machine(const fs::path& root) {
  const std::vector<PciDevice> devices = pci_devices(root);
  const std::vector<Drive> drives = find_drives(root);
  std::vector<Finding> findings;
  for (const PciDevice& device : devices) {
    if (device.attribute("vendor") == "0x10de" && device.attribute("class").starts_with("0x03")) {
      findings.push_back(examine_link("GPU link", device.address(), device));
    }
  }
  if (findings.empty()) findings.push_back({"GPU link", "no NVIDIA GPU is on the PCI bus"});
  for (const Drive& drive : drives) {
    findings.push_back(examine_link("Drive link", drive.title(), drive.pci));
  }
  if (drives.empty()) findings.push_back({"Drive link", "no NVMe drive is on the PCI bus"});
  findings.push_back(examine_above_4g(devices));
  findings.push_back(examine_iommu(root, devices));
  for (const Drive& drive : drives) {
    if (!drive.pci.iommu_group().empty()) findings.push_back(examine_group(drive));
  }
  findings.push_back(examine_memlock(root));
  if (fs::exists(root / "dev/dxg")) {
    findings.push_back({"WSL 2",
                        "Windows limits pinned RAM, and the rest crosses the link more slowly",
                        "If spillway warns that RAM could not be pinned, run it on Linux itself."});
  }
  findings.push_back(examine_huge_pages(root));
  findings.push_back(examine_io_uring(root));
  return findings;
}

Finding judge_drive_speed(const std::string& path, double bytes_per_second,
                          const std::optional<Links>& links) {
  Finding finding{"Drive speed", fmt::format("{:.2f} GB/s from {}", bytes_per_second / 1e9, path)};
  if (links) {
    const double share = bytes_per_second / static_cast<double>(links->actual.bytes_per_second());
    finding.fact += fmt::format(", {:.0f}% of {}", 100 * share, links->actual.text());
    // Packet headers leave about 88% of a link to a drive that is fast enough.
    if (share < 0.6) {
      finding.fix = "Check that the drive is cooled and idle, and copy a fragmented file afresh.";
    }
  } else if (bytes_per_second < 2e9) {
    finding.fix = "Put a model that does not fit in VRAM and RAM on an NVMe drive.";
  }
  return finding;
}

std::string format_findings(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{:19}{}\n", finding.topic, finding.fact);
    if (!finding.fix.empty()) text += fmt::format("{:>18} {}\n", "fix:", finding.fix);
  }
  return text;
}

}  // namespace spillway::nvme
