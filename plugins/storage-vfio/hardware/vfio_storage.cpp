// The NVMe driver on a real drive.
#include <cstdlib>

#include "driver/nvme_storage.hpp"
#include "hardware/pci_function.hpp"

namespace spw::nvme {

namespace {

// The two variables that ntransformer's users have set.
std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::unique_ptr<Device> open_drive(const Options& options, const Location& location) {
  std::string given = options.text("address");
  if (given.empty()) given = from_environment("GPUNVME_PCI_BDF");
  if (given.empty() && location.map) given = location.map->address;
  if (given.empty() || (!location.map && !location.first_block)) {
    throw Failure(SPW_BAD_INPUT,
                  "storage-vfio needs the option map, from `spillway nvme map`, or the options "
                  "address and lba.");
  }
  const auto address = full_pci_address(given);
  if (!address) throw Failure(SPW_BAD_INPUT, given + " is no PCI address such as 0000:01:00.0.");
  const PciDevice pci{"/sys/bus/pci/devices/" + *address};
  return options.flag("unsafe_no_iommu") ? open_uio_device(pci) : open_vfio_device(pci);
}

class VfioStorage final : public NvmeStorage {
 public:
  VfioStorage(Host host, const Options& options)
      : VfioStorage(host, options, Location(options, from_environment("GPUNVME_GGUF_LBA"))) {}

  static void probe(Host) {
    const std::filesystem::path drivers = "/sys/bus/pci/drivers";
    if (exists(drivers / "vfio-pci") || exists(drivers / "uio_pci_generic")) return;
    throw Failure(SPW_UNSUPPORTED, "no drive is bound to vfio-pci; see `spillway nvme bind`");
  }

 private:
  VfioStorage(Host host, const Options& options, const Location& location)
      : NvmeStorage(host, options, location, open_drive(options, location)) {}
};

constexpr auto vfio_options = with_driver_options(std::array{
    spw_option{"address", SPW_OPTION_TEXT, "",
               "The drive's PCI address; by default GPUNVME_PCI_BDF, or the one in the map"},
    spw_option{"unsafe_no_iommu", SPW_OPTION_FLAG, "false",
               "Run without an IOMMU, as root. A fault can then overwrite any memory"},
});

}  // namespace

}  // namespace spw::nvme

const spw_plugin* spw_plugin_entry() {
  using spw::nvme::VfioStorage;
  static constexpr spw_plugin plugin = spw::make_plugin<VfioStorage>(
      "storage-vfio", "Drives an NVMe drive from user space", spw::nvme::vfio_options,
      spw::Storage::find_interface<VfioStorage>);
  return &plugin;
}
