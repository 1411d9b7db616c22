#include "driver/nvme_storage.hpp"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>

namespace spw::nvme {

namespace {

namespace fs = std::filesystem;

uint64_t parse_block(const std::string& text) {
  const bool hex = text.starts_with("0x");
  const char* end = text.data() + text.size();
  uint64_t block = 0;
  const auto parsed = std::from_chars(text.data() + (hex ? 2 : 0), end, block, hex ? 16 : 10);
  if (parsed.ec == std::errc() && parsed.ptr == end) return block;
  throw Failure(SPW_BAD_INPUT, "the lba " + text + " is not a block number");
}

RetryPolicy read_retry_policy(const Options& options) {
  return {integer_between(options, "timeout_ms", 1, 600'000),
          integer_between(options, "retries", 0, 100)};
}

std::unique_ptr<Issuer> make_issuer(const Options& options, Controller& controller) {
  const std::string issuer = options.text("issuer");
  if (issuer == "cpu") return std::make_unique<Issuer>(controller.arena());
  if (issuer != "gpu") {
    throw Failure(SPW_BAD_INPUT, "the option issuer is " + issuer + "; choose cpu or gpu");
  }
#ifdef SPILLWAY_HAS_CUDA
  return make_gpu_issuer(options.text("gpu"), controller.arena(), controller.doorbell_pages(),
                         controller.device().bar_memory());
#else
  throw Failure(SPW_UNSUPPORTED,
                "GPU-issued reads need a build with CUDA. Set the option issuer to cpu.");
#endif
}

bool file_exists(const std::string& path) {
  std::error_code unreachable;
  return fs::is_regular_file(path, unreachable);
}

}  // namespace

Location::Location(const Options& options, const std::string& default_lba) {
  const std::string map_path = options.text("map");
  const std::string lba = options.text("lba");
  if (!map_path.empty() && !lba.empty()) {
    throw Failure(SPW_BAD_INPUT, "the options map and lba are both set; choose one");
  }
  if (!map_path.empty()) {
    map = ExtentMap::load(map_path);
  } else if (!lba.empty() || !default_lba.empty()) {
    first_block = parse_block(lba.empty() ? default_lba : lba);
  }
}

NvmeStorage::NvmeStorage(Host host, const Options& options, Location location,
                         std::unique_ptr<Device> device)
    : Storage(host),
      location_(std::move(location)),
      samples_(Mapping::anonymous(most_samples * page_bytes)),
      controller_(host, std::move(device),
                  location_.map ? location_.map->namespace_id
                                : integer_between(options, "namespace", 1, 0xffff'fffe),
                  read_retry_policy(options).timeout_ms),
      bus_(controller_.bus()),
      reader_(host, controller_, make_issuer(options, controller_), read_retry_policy(options)) {
  const Identity& drive = controller_.identity();
  if (location_.map && location_.map->serial != drive.serial) {
    throw Failure(SPW_BAD_INPUT,
                  fmt::format("The map is of the drive with serial {}, but {} has serial {}. "
                              "`spillway nvme list` shows the addresses.",
                              location_.map->serial, controller_.device().name(), drive.serial));
  }
  controller_.bus().add(samples_.range());
  host.log(SPW_LOG_DEBUG,
           fmt::format("{} is {}, with blocks of {} bytes and reads of up to {} KiB.",
                       controller_.device().name(), drive.model, drive.block_bytes,
                       drive.command_bytes >> 10));
}

void NvmeStorage::register_buffer(std::span<std::byte> buffer, int32_t memory) {
  if (memory != SPW_MEMORY_HOST) throw Failure(SPW_UNSUPPORTED, "the drive can only read into RAM");
  controller_.bus().add(buffer);
}

std::unique_ptr<Shard> NvmeStorage::open(const std::string& path) {
  if (location_.map) return open_mapped(path);
  if (raw_path_.value_or(path) != path) {
    throw Failure(
        SPW_BAD_INPUT,
        fmt::format("An lba holds one file, {}. To read {} too, use a map.", *raw_path_, path));
  }
  const Identity& drive = controller_.identity();
  const uint64_t blocks = drive.capacity_bytes / drive.block_bytes;
  if (location_.first_block.value() >= blocks) {
    throw Failure(SPW_BAD_INPUT, fmt::format("The lba {} is beyond the {} blocks of {}.",
                                             *location_.first_block, blocks, device().name()));
  }
  auto shard = open_raw(path, *location_.first_block * drive.block_bytes);
  raw_path_ = path;
  return shard;
}

std::unique_ptr<Shard> NvmeStorage::open_mapped(const std::string& path) {
  const std::vector<MappedFile>& files = location_.map->files;
  const auto found =
      std::ranges::find(files, fs::path(path).filename().string(), &MappedFile::name);
  if (found == files.end()) {
    std::string names;
    for (const MappedFile& file : files) names += " " + file.name;
    throw Failure(SPW_BAD_INPUT, fmt::format("{} is not in the map, which has:{}", path, names));
  }
  if (file_exists(path) && fs::file_size(path) != found->bytes) {
    throw Failure(SPW_BAD_INPUT,
                  fmt::format("{} has {} bytes, but the map is of a file with {}. Run `spillway "
                              "nvme map` again.",
                              path, fs::file_size(path), found->bytes));
  }
  auto shard = std::make_unique<DriveShard>(path, *found, controller_.identity());
  require_on_drive(*shard, path);
  return shard;
}

std::unique_ptr<Shard> NvmeStorage::open_raw(const std::string& path, uint64_t drive_offset) {
  const Identity& drive = controller_.identity();
  const bool known = file_exists(path);
  const uint64_t bytes = known ? fs::file_size(path) : drive.capacity_bytes - drive_offset;
  auto shard =
      std::make_unique<DriveShard>(path, MappedFile{"", bytes, {{drive_offset, bytes}}, {}}, drive);
  if (known) {
    require_on_drive(*shard, path);
    return shard;
  }
  shard->flags |= SPW_SHARD_SIZE_IS_BOUND;
  reader_.read_pages(*shard, std::array{uint64_t{0}}, samples_.data());
  const std::string place =
      fmt::format("block {} of {}", drive_offset / drive.block_bytes, device().name());
  if (std::memcmp(samples_.data(), "GGUF", 4) != 0) {
    throw Failure(SPW_BAD_INPUT,
                  fmt::format("No GGUF starts at {}, whose blocks have {} bytes. Check the lba.",
                              place, drive.block_bytes));
  }
  host().log(SPW_LOG_INFO,
             fmt::format("Using the GGUF at {}. There is no {} to compare it with.", place, path));
  return shard;
}

void NvmeStorage::require_on_drive(const DriveShard& shard, const std::string& path) {
  const std::vector<uint64_t> offsets = sample_offsets(shard.bytes);
  reader_.read_pages(shard, offsets, samples_.data());
  if (!file_exists(path)) return;
  const File file(path);
  for (size_t i = 0; i < offsets.size(); ++i) {
    const std::vector<std::byte> page = file.page_at(offsets[i]);
    if (std::memcmp(page.data(), samples_.data() + i * page_bytes, page.size()) == 0) continue;
    throw Failure(
        SPW_BAD_INPUT,
        fmt::format("{} does not hold {}: block {} differs from the page at byte {} of the file.",
                    device().name(), path,
                    shard.from(offsets[i]).drive_offset / controller_.identity().block_bytes,
                    offsets[i]));
  }
}

}  // namespace spw::nvme
