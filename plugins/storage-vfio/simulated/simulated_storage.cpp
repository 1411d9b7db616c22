// The NVMe driver on a software controller: for tests, and to try a GPU before lending it a drive.
#include <bit>

#include "driver/nvme_storage.hpp"
#include "simulated/software_controller.hpp"

namespace spw::nvme {

namespace {

Fault read_fault(const std::string& name) {
  constexpr std::array names{"none", "error", "silence", "crash", "hang", "vanish"};
  const auto* const found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Fault>(found - names.begin());
  throw Failure(SPW_BAD_INPUT, "the option fault is " + name +
                                   "; choose none, error, silence, crash, hang or vanish");
}

Traits read_traits(const Options& options) {
  const auto power_of_two = [&](const std::string& name, uint64_t least, uint64_t most) {
    const uint64_t value = integer_between(options, name, least, most);
    if (std::has_single_bit(value)) return value;
    throw Failure(SPW_BAD_INPUT, "the option " + name + " must be a power of two");
  };
  return {power_of_two("block_size", 512, 1 << 16),
          integer_between(options, "metadata_size", 0, 128),
          power_of_two("transfer_size", 2 * page_bytes, 1 << 30),
          power_of_two("doorbell_stride", 4, 4 << 15),
          integer_between(options, "largest_queue", 2, 1 << 16),
          integer_between(options, "ready_delay_ms", 0, 60'000),
          read_fault(options.text("fault")),
          options.integer("fault_block"),
          options.integer("fault_skips"),
          options.integer("fault_count")};
}

class SimulatedStorage final : public NvmeStorage {
 public:
  SimulatedStorage(Host host, const Options& options)
      : NvmeStorage(host, options, read_location(options),
                    std::make_unique<SoftwareController>(host, read_traits(options))),
        has_image_(!options.text("image").empty()) {
    if (has_image_) drive().place(File(options.text("image")), 0);
  }

  // Without an image, the first file starts at block 0, the next 16 TiB further on, and so on.
  std::unique_ptr<Shard> open(const std::string& path) override {
    if (has_image_) return NvmeStorage::open(path);
    const uint64_t drive_offset = files_placed_ << 44;
    drive().place(File(path), drive_offset);
    ++files_placed_;
    return open_raw(path, drive_offset);
  }

 private:
  static Location read_location(const Options& options) {
    Location location(options, "");
    if ((location.map || location.first_block) != options.text("image").empty()) return location;
    throw Failure(SPW_BAD_INPUT, "the option image goes together with either map or lba");
  }

  SoftwareController& drive() const { return static_cast<SoftwareController&>(device()); }

  bool has_image_;
  uint64_t files_placed_ = 0;
};

constexpr auto simulated_options = with_driver_options(std::array{
    spw_option{"image", SPW_OPTION_PATH, "",
               "The drive's blocks; by default the model's own files"},
    spw_option{"block_size", SPW_OPTION_SIZE, "512", "Bytes in a block"},
    spw_option{"metadata_size", SPW_OPTION_SIZE, "0", "Bytes of metadata with each block"},
    spw_option{"transfer_size", SPW_OPTION_SIZE, "512KiB", "The most that one command may read"},
    spw_option{"doorbell_stride", SPW_OPTION_SIZE, "4", "Bytes from one doorbell to the next"},
    spw_option{"largest_queue", SPW_OPTION_INTEGER, "1024", "The most entries in a queue"},
    spw_option{"ready_delay_ms", SPW_OPTION_INTEGER, "0",
               "How long enabling and resetting take; the controller promises 1000"},
    spw_option{"fault", SPW_OPTION_TEXT, "none",
               "What goes wrong: none, error, silence, crash, hang or vanish"},
    spw_option{"fault_block", SPW_OPTION_INTEGER, "0", "The block whose reads go wrong"},
    spw_option{"fault_skips", SPW_OPTION_INTEGER, "0", "Reads of that block that succeed first"},
    spw_option{"fault_count", SPW_OPTION_INTEGER, "1", "Reads of that block that go wrong"},
});

}  // namespace

}  // namespace spw::nvme

const spw_plugin* spw_plugin_entry() {
  using spw::nvme::SimulatedStorage;
  static constexpr spw_plugin plugin = spw::make_plugin<SimulatedStorage>(
      "storage-vfio-sim", "Runs storage-vfio's NVMe driver against a software controller",
      spw::nvme::simulated_options, spw::Storage::find_interface<SimulatedStorage>);
  return &plugin;
}
