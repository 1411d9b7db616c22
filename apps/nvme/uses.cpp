// The kernel lets a drive be unbound from under a mounted file system, so we have to look.
#include <sstream>

#include "base/error.hpp"
#include "nvme/devices.hpp"
#include "spillway/posix.hpp"

namespace spillway::nvme {

namespace {

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string kind_of_holder(const fs::path& holder) {
  const std::string uuid = spw::attribute_text(holder / "dm/uuid");
  const std::string name = spw::attribute_text(holder / "dm/name");
  if (uuid.starts_with("LVM-")) return "LVM as " + name;
  if (uuid.starts_with("CRYPT-")) return "dm-crypt as " + name;
  const std::string node = holder.filename();
  return fs::exists(holder / "md") ? "RAID as " + node : node;
}

std::string uses_of_block_device(const fs::path& root, const fs::path& folder) {
  const std::string name = folder.filename();
  const std::string node = "/dev/" + name;
  std::string uses;
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    // Btrfs shows a device number of its own, and the root may show its source as /dev/root.
    const std::vector<std::string> words = words_of(line);
    if (words.size() < 10) continue;
    if (words[2] == spw::attribute_text(folder / "dev") || words[words.size() - 2] == node) {
      uses += fmt::format("; {} is mounted on {}", name, words[4]);
    }
  }
  for (const std::string& line : lines_of(root / "proc/swaps")) {
    if (line.starts_with(node + " ")) uses += fmt::format("; {} is swapped on", name);
  }
  for (const fs::path& holder : entries_of(folder / "holders")) {
    uses += fmt::format("; {} is held by {}", name, kind_of_holder(holder));
  }
  for (const fs::path& other : entries_of(root / "sys/class/block")) {
    if (spw::attribute_text(other / "loop/backing_file") != node) continue;
    uses += fmt::format("; {} is behind {}", name, other.filename().string());
  }
  return uses;
}

}  // namespace

std::string uses_of(const fs::path& root, const Drive& drive) {
  std::string uses;
  for (const fs::path& folder : drive.block_devices) uses += uses_of_block_device(root, folder);
  if (!uses.empty()) return uses.substr(2);
  // Whatever else claims a device refuses this: a mount in a container, a pool's second member.
  for (const fs::path& folder : drive.block_devices) {
    const fs::path node = root / "dev" / folder.filename();
    if (!spw::Descriptor(open(node.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) && errno == EBUSY) {
      return folder.filename().string() + " is claimed by a file system or a program";
    }
  }
  return "";
}

}  // namespace spillway::nvme
