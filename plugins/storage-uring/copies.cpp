#include "copies.hpp"

#include <filesystem>
#include <functional>

namespace spw::uring {

namespace {

namespace fs = std::filesystem;

fs::path copy_in(const fs::path& place, const File& original) {
  const fs::path name = fs::path(original.path()).filename();
  if (fs::is_directory(place)) return place / name;
  const fs::path namesake = place.parent_path() / name;
  const bool renamed = !fs::exists(namesake) || fs::equivalent(namesake, original.path());
  return renamed && File(place).bytes() == original.bytes() ? place : namesake;
}

void require_same(const File& original, const File& copy) {
  const auto refuse = [&](const std::string& difference) {
    throw Failure(SPW_BAD_INPUT, copy.path() + " is no copy of " + original.path() + ": " +
                                     difference + ". Copy it again.");
  };
  if (copy.bytes() != original.bytes()) {
    refuse("it has " + std::to_string(copy.bytes()) + " bytes, not " +
           std::to_string(original.bytes()));
  }
  for (const uint64_t offset : sample_offsets(original.bytes())) {
    if (original.page_at(offset) != copy.page_at(offset)) {
      refuse("they differ in the page at byte " + std::to_string(offset));
    }
  }
}

}  // namespace

CopiedShard::CopiedShard(const std::string& path, std::span<const std::string> places, Host host) {
  copies.push_back({File(path), 0});
  name = path;
  bytes = copies[0].file.bytes();
  for (size_t i = 0; i < places.size(); ++i) {
    const fs::path found = copy_in(places[i], copies[0].file);
    if (!fs::exists(found) || fs::equivalent(found, path)) {
      host.log(SPW_LOG_WARNING, places[i] + " is no copy of " + path + " and holds none.");
      continue;
    }
    copies.push_back({File(found), i + 1});
    require_same(copies[0].file, copies.back().file);
  }
}

void CopiedShard::unfold() {
  const File& file = copies[0].file;
  folds = Folds::of(name, bytes, std::bind_front(&File::read, &file));
  bytes = folds.whole_bytes();
}

const Copy& CopiedShard::soonest(std::span<const Drive> drives, uint64_t piece_bytes,
                                 uint64_t now_ns) const {
  return *std::ranges::min_element(copies, {}, [&](const Copy& copy) {
    return drives[copy.drive].expected_ns(piece_bytes, now_ns);
  });
}

}  // namespace spw::uring
