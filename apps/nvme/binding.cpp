#include "nvme/binding.hpp"

#include <pwd.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/error.hpp"
#include "nvme/boot_unit.hpp"
#include "spillway/posix.hpp"

namespace spillway::nvme {

namespace {

void write_text(const fs::path& file, const std::string& text) {
  if (std::ofstream stream(file); stream << text << std::flush) return;
  const int code = errno;
  if (code == EACCES) refuse("cannot write {}. Run this with sudo.", file.string());
  fail("cannot write {}: {}.", file.string(), spw::error_text(code));
}

bool run_tool(std::string tool, std::string argument) {
  char* const arguments[] = {tool.data(), argument.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, tool.c_str(), nullptr, nullptr, arguments, environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

// With no `driver`, to the one that the kernel chooses.
void hand_over(const fs::path& root, const PciDevice& device, const std::string& driver) {
  write_text(device.folder / "driver_override", driver + "\n");
  if (!device.driver().empty()) write_text(device.folder / "driver/unbind", device.address());
  write_text(root / "sys/bus/pci/drivers_probe", device.address());
}

void require_unused(const fs::path& root, const Drive& asked_for, const PciDevice& device) {
  const Drive drive = describe_drive(root, device);
  const std::string uses = uses_of(root, drive);
  if (device.address() == asked_for.pci.address()) {
    if (uses.empty()) return;
    refuse("The drive {} is in use: {}. Release it first, or use storage-uring.", drive.title(),
           uses);
  }
  if (uses.empty() && device.is_nvme()) return;
  refuse(
      "The drive {} shares IOMMU group {} with {}, which is in use: {}. Move the drive to a PCIe "
      "slot "
      "of the CPU's own, or use storage-uring.",
      asked_for.title(), device.iommu_group(), drive.title(),
      uses.empty() ? "its driver is " + device.driver() : uses);
}

Step take_step(const fs::path& root, const Drive& asked_for, const PciDevice& device,
               const std::string& driver) {
  require_unused(root, asked_for, device);
  const Drive drive = describe_drive(root, device);
  std::string nodes;
  for (const fs::path& folder : drive.block_devices) nodes += " /dev/" + folder.filename().string();
  return {fmt::format("Bind {} to {}.{}", drive.title(), driver,
                      nodes.empty() ? "" : " Until it is unbound, these are gone:" + nodes),
          [=] {
            // Again, since the user may have taken a while to agree.
            require_unused(root, asked_for, device);
            hand_over(root, device, driver);
            if (device.driver() == driver) return;
            hand_over(root, device, "");
            fail("{} did not accept {}, which is back with the kernel. `dmesg` says why.", driver,
                 device.address());
          }};
}

Step grant_step(const fs::path& node, const std::string& user) {
  const passwd* account = getpwnam(user.c_str());
  if (account == nullptr) refuse("--user {}: there is no such user.", user);
  return {fmt::format("Give {} to {}, who can then read and write the whole drive.", node.string(),
                      user),
          [node, owner = account->pw_uid] {
            // udev, where it runs, resets the owner of a new node.
            run_tool("udevadm", "settle");
            if (chown(node.c_str(), owner, -1) == 0) return;
            fail("cannot change the owner of {}: {}.", node.string(), spw::error_text());
          }};
}

// Unbinding would wait for the program to end.
void require_closed(const fs::path& root, const Drive& drive) {
  const bool through_vfio = drive.pci.driver() == "vfio-pci";
  const fs::path node =
      through_vfio ? root / "dev/vfio" / drive.pci.iommu_group() : drive.pci.folder / "config";
  const spw::Descriptor probe(open(node.c_str(), O_RDONLY | O_CLOEXEC));
  if (probe ? flock(probe.get(), LOCK_EX | LOCK_NB) == 0 : errno != EBUSY) return;
  refuse("A program is using the drive {}. End it first.", drive.title());
}

}  // namespace

std::vector<Step> plan_bind(const fs::path& root, const Drive& drive, const Binding& binding) {
  const std::string group = drive.pci.iommu_group();
  const std::string driver = binding.no_iommu ? "uio_pci_generic" : "vfio-pci";
  if (group.empty() && !binding.no_iommu) {
    refuse("No IOMMU guards the drive {}. `spillway doctor` says how to turn one on.",
           drive.title());
  }
  if (binding.no_iommu && !binding.user.empty()) {
    refuse("--user and --no-iommu do not go together: without an IOMMU only root may drive it.");
  }

  std::vector<Step> steps;
  if (!fs::exists(root / "sys/bus/pci/drivers" / driver)) {
    steps.push_back({"Load the kernel module " + driver + ".", [=] {
                       if (!run_tool("modprobe", driver)) fail("`modprobe {}` failed.", driver);
                     }});
  }
  if (drive.pci.driver() != driver) {
    require_closed(root, drive);
    steps.push_back(take_step(root, drive, drive.pci, driver));
  }
  for (const PciDevice& mate : group_mates(drive.pci)) {
    if (!binding.no_iommu && held_by_kernel(mate)) {
      steps.push_back(take_step(root, drive, mate, driver));
    }
  }
  if (!binding.user.empty()) steps.push_back(grant_step(root / "dev/vfio" / group, binding.user));
  if (binding.at_boot) steps.push_back(enable_unit_step(root, drive, binding));
  return steps;
}

std::vector<Step> plan_unbind(const fs::path& root, const Drive& drive) {
  std::vector<Step> steps;
  if (const auto removal = remove_unit_step(root, drive)) steps.push_back(*removal);
  if (drive.pci.driver() == "nvme") return steps;
  require_closed(root, drive);
  std::vector<PciDevice> lent = group_mates(drive.pci);
  std::erase_if(lent, [](const auto& mate) { return !mate.is_nvme() || held_by_kernel(mate); });
  lent.insert(lent.begin(), drive.pci);
  for (const PciDevice& device : lent) {
    steps.push_back({"Give " + device.address() + " back to the kernel's driver.",
                     [=] { hand_over(root, device, ""); }});
  }
  return steps;
}

}  // namespace spillway::nvme
