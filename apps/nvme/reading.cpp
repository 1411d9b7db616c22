#include "nvme/reading.hpp"

#include <cstring>
#include <filesystem>
#include <functional>

#include "memory/sequential_reader.hpp"
#include "model/gguf.hpp"
#include "spillway/file.hpp"

namespace spillway::nvme {

namespace {

constexpr uint64_t buffer_bytes = 64 * MiB;

}  // namespace

std::vector<Extent> open_model(DriveQueue& storage, const std::string& path) {
  std::vector<Extent> files;
  for (const ModelFiles::Shard& file : read_model_files(storage, path).shards) {
    const spw_shard& shard = storage.shard(file.id);
    const bool bound = (shard.flags & SPW_SHARD_SIZE_IS_BOUND) != 0;
    files.push_back({file.id, 0, bound ? file.bytes : shard.bytes});
  }
  return files;
}

std::string verify(DriveQueue& storage, const std::vector<Extent>& files, bool checksummed) {
  std::string report;
  std::vector<std::byte> expected;
  for (const Extent& file : files) {
    const std::string& path = storage.paths().at(file.shard);
    std::optional<spw::File> original;
    if (std::filesystem::exists(path)) {
      original.emplace(path);
    } else if (!checksummed) {
      refuse("There is no {} to compare the drive with. Name a copy of the model with -m.", path);
    }
    SequentialReader reader(storage, buffer_bytes, [&](const Extent& chunk, const std::byte* data) {
      if (!original) return;
      expected.resize(chunk.bytes);
      original->read(chunk.offset, chunk.bytes, expected.data());
      if (std::memcmp(data, expected.data(), chunk.bytes) == 0) return;
      const std::byte* wrong = std::mismatch(data, data + chunk.bytes, expected.data()).first;
      fail("The drive differs from {} at byte {}.", path, chunk.offset + (wrong - data));
    });
    reader.read(file, [] { return true; });
    reader.finish();
    report += fmt::format("{}: all {} bytes match {}.\n", path, file.bytes,
                          original ? "the file" : "the map's checksums");
  }
  return report;
}

double measure_reading(DriveQueue& storage, const std::vector<Extent>& files, double seconds) {
  if (std::ranges::count(files, 0U, &Extent::bytes) == std::ssize(files)) {
    refuse("There is nothing to read: every file is empty.");
  }
  SequentialReader reader(storage, buffer_bytes);
  const uint64_t start = now_ns();
  const auto in_time = [&] { return seconds_since(start) < seconds; };
  do {
    for (const Extent& file : files) reader.read(file, in_time);
  } while (in_time());
  const uint64_t bytes = reader.finish();
  return static_cast<double>(bytes) / seconds_since(start);
}

}  // namespace spillway::nvme
