#include "nvme/reading.hpp"

#include <cstring>
#include <filesystem>
#include <functional>

#include "base/units.hpp"
#include "model/gguf.hpp"
#include "spillway/file.hpp"

namespace spillway::nvme {

namespace {

constexpr uint64_t chunk_bytes = 4 * MiB;
constexpr uint64_t chunks_under_way = 16;

// Keeps a deep queue of reads under way, and hands over each chunk as it arrives.
class Sweep {
 public:
  using Visit = std::function<void(const Extent& chunk, const std::byte* data)>;

  Sweep(Storage& storage, Visit visit) : storage_(storage), visit_(std::move(visit)) {
    for (uint64_t slot = 0; slot < chunks_under_way; ++slot) free_slots_.push_back(slot);
  }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() { storage_.drain(); }

  // Reads the file in order, for as long as `go_on` says.
  void read(const Extent& file, const std::function<bool()>& go_on) {
    for (uint64_t offset = 0; offset < file.bytes && go_on(); offset += chunk_bytes) {
      while (free_slots_.empty()) collect();
      const uint64_t slot = free_slots_.back();
      free_slots_.pop_back();
      chunks_.at(slot) = {file.shard, offset, std::min(chunk_bytes, file.bytes - offset)};
      storage_.submit(storage_.aligned(chunks_.at(slot)), data(slot), slot);
    }
  }
  void finish() {
    while (free_slots_.size() < chunks_under_way) collect();
  }

 private:
  std::byte* data(uint64_t slot) const { return buffer_.data() + slot * chunk_bytes; }

  void collect() {
    std::vector<uint64_t> slots;
    storage_.poll(100'000'000, slots);
    for (const uint64_t slot : slots) {
      visit_(chunks_.at(slot), data(slot));
      free_slots_.push_back(slot);
    }
  }

  Storage& storage_;
  Visit visit_;
  spw::Mapping buffer_ = spw::Mapping::anonymous(chunks_under_way * chunk_bytes);
  StorageRegistration registration_{storage_, buffer_.data(), buffer_.range().size()};
  std::array<Extent, chunks_under_way> chunks_;
  std::vector<uint64_t> free_slots_;
};

}  // namespace

std::vector<Extent> open_model(Storage& storage, const std::string& path) {
  std::vector<Extent> files;
  for (const ModelFiles::Shard& file : read_model_files(storage, path).shards) {
    const spw_shard& shard = storage.shard(file.id);
    const bool bound = (shard.flags & SPW_SHARD_SIZE_IS_BOUND) != 0;
    files.push_back({file.id, 0, bound ? file.bytes : shard.bytes});
  }
  return files;
}

std::string verify(Storage& storage, const std::vector<Extent>& files, bool checksummed) {
  std::string report;
  std::vector<std::byte> expected(chunk_bytes);
  for (const Extent& file : files) {
    const std::string& path = storage.paths().at(file.shard);
    std::optional<spw::File> original;
    if (std::filesystem::exists(path)) {
      original.emplace(path);
    } else if (!checksummed) {
      refuse("There is no {} to compare the drive with. Name a copy of the model with -m.", path);
    }
    Sweep sweep(storage, [&](const Extent& chunk, const std::byte* data) {
      if (!original) return;
      original->read(chunk.offset, chunk.bytes, expected.data());
      if (std::memcmp(data, expected.data(), chunk.bytes) == 0) return;
      const std::byte* wrong = std::mismatch(data, data + chunk.bytes, expected.data()).first;
      fail("The drive differs from {} at byte {}.", path, chunk.offset + (wrong - data));
    });
    sweep.read(file, [] { return true; });
    sweep.finish();
    report += fmt::format("{}: all {} bytes match {}.\n", path, file.bytes,
                          original ? "the file" : "the map's checksums");
  }
  return report;
}

double measure_reading(Storage& storage, const std::vector<Extent>& files, double seconds) {
  if (std::ranges::count(files, 0U, &Extent::bytes) == std::ssize(files)) {
    refuse("There is nothing to read: every file is empty.");
  }
  uint64_t bytes = 0;
  Sweep sweep(storage, [&](const Extent& chunk, const std::byte*) { bytes += chunk.bytes; });
  const uint64_t start = now_ns();
  const auto in_time = [&] { return bytes == 0 || seconds_since(start) < seconds; };
  while (in_time()) {
    for (const Extent& file : files) sweep.read(file, in_time);
  }
  sweep.finish();
  return static_cast<double>(bytes) / seconds_since(start);
}

}  // namespace spillway::nvme
