#include "nvme/boot_unit.hpp"

#include <fmt/core.h>

#include "base/whole_file.hpp"

namespace spillway::nvme {

namespace {

// One word of a command line, as systemd.service(5) quotes it.
std::string unit_word(const std::string& text) {
  std::string word = " \"";
  for (const char c : text) {
    if (c == '%' || c == '$') word += c;
    word += c == '"' || c == '\\' || c == '\n' ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return word + '"';
}

struct UnitFiles {
  UnitFiles(const fs::path& root, const Drive& drive)
      : unit(root / "etc/systemd/system" / ("spillway-nvme-" + drive.pci.address() + ".service")),
        link(unit.parent_path() / "multi-user.target.wants" / unit.filename()) {}

  fs::path unit;
  fs::path link;  // as `systemctl enable` makes it
};

}  // namespace

// The unit names the drive by its serial number, since addresses move when a card is added, and
// runs after the mounts, so that a drive that has come into use is refused.
Step enable_unit_step(const fs::path& root, const Drive& drive, const Binding& binding) {
  std::string command = unit_word(fs::canonical("/proc/self/exe")).substr(1) + " nvme bind --yes" +
                        unit_word(drive.serial.empty() ? drive.pci.address() : drive.serial);
  if (!binding.user.empty()) command += " --user" + unit_word(binding.user);
  if (binding.no_iommu) command += " --no-iommu";
  const UnitFiles files(root, drive);
  return {fmt::format("Enable {}, which runs at every boot: {}", files.unit.string(), command),
          [=] {
            WholeFile(files.unit, 0644)
                .write(fmt::format("[Unit]\nDescription=Lend an NVMe drive to spillway\n"
                                   "After=local-fs.target swap.target cryptsetup.target\n\n"
                                   "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={}\n\n"
                                   "[Install]\nWantedBy=multi-user.target\n",
                                   command));
            fs::create_directories(files.link.parent_path());
            fs::remove(files.link);
            fs::create_symlink(".." / files.unit.filename(), files.link);
          }};
}

std::optional<Step> remove_unit_step(const fs::path& root, const Drive& drive) {
  const UnitFiles files(root, drive);
  if (!fs::exists(files.unit)) return std::nullopt;
  return Step{"Remove " + files.unit.string() + ".", [=] {
                fs::remove(files.link);
                fs::remove(files.unit);
              }};
}

}  // namespace spillway::nvme
