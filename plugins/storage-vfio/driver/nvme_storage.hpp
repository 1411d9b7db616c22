// What the two plugins share: all but the device.
#pragma once

#include <array>
#include <optional>

#include "driver/nvme_reader.hpp"

namespace spw::nvme {

// Where the model lies. With neither a map nor a block, the plugin has to know.
struct Location {
  // `default_lba` applies when neither option is set.
  Location(const Options& options, const std::string& default_lba);

  std::optional<ExtentMap> map;
  std::optional<uint64_t> first_block;
};

class NvmeStorage : public Storage {
 public:
  NvmeStorage(Host host, const Options& options, Location location, std::unique_ptr<Device> device);

  std::unique_ptr<Shard> open(const std::string& path) override;
  void register_buffer(std::span<std::byte> buffer, int32_t memory) override;
  void unregister_buffer(void* address) noexcept override { controller_.bus().remove(address); }
  bool is_registered(std::span<const std::byte> range) const override { return bus_.covers(range); }
  Reader& reader() override { return reader_; }

 protected:
  Device& device() const { return controller_.device(); }
  // A file that starts at a byte of the drive. Where `path` exists, the drive must agree with it.
  std::unique_ptr<Shard> open_raw(const std::string& path, uint64_t drive_offset);

 private:
  std::unique_ptr<Shard> open_mapped(const std::string& path);
  // Reads sample pages, which checks their checksums, and compares them with a file at `path`.
  void require_on_drive(const DriveShard& shard, const std::string& path);

  Location location_;
  std::optional<std::string> raw_path_;
  Mapping samples_;  // outlives the device
  Controller controller_;
  const BusMap& bus_;
  NvmeReader reader_;
};

inline constexpr std::array driver_options{
    spw_option{"map", SPW_OPTION_PATH, "", "The extent map that `spillway nvme map` made"},
    spw_option{"lba", SPW_OPTION_TEXT, "",
               "Instead of a map, the first block of a GGUF that was written to the raw drive"},
    spw_option{"namespace", SPW_OPTION_INTEGER, "1", "The namespace that lba counts in"},
    spw_option{"issuer", SPW_OPTION_TEXT, "cpu", "Who writes the commands and polls: cpu or gpu"},
    spw_option{"gpu", SPW_OPTION_TEXT, "auto",
               "The GPU that issues the reads, from 0; auto is the first that can run this build"},
    spw_option{"timeout_ms", SPW_OPTION_INTEGER, "10000",
               "How long the drive may be silent before it is reset"},
    spw_option{"retries", SPW_OPTION_INTEGER, "3", "How often a failed read is tried again"},
};

template <size_t Count>
constexpr auto with_driver_options(const std::array<spw_option, Count>& own) {
  std::array<spw_option, Count + driver_options.size()> all{};
  std::ranges::copy(driver_options, std::ranges::copy(own, all.begin()).out);
  return all;
}

}  // namespace spw::nvme
