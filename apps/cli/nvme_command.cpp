#include <unistd.h>

#include <iostream>

#include "base/log.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "nvme/binding.hpp"
#include "nvme/mapping.hpp"
#include "nvme/reading.hpp"
#include "plugin/plugin_loader.hpp"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

void nvme_list(const Arguments& arguments) {
  Flags flags("nvme list", "Shows each NVMe drive, and what uses it.");
  flags.parse(arguments);
  print(nvme::list_drives("/"));
}

void nvme_map(const Arguments& arguments) {
  Flags flags("nvme map -m MODEL [-o FILE]",
              "Records where a model's blocks lie, so that storage-vfio can read it without its\n"
              "file system.");
  flags.add("model,m", "MODEL", "A GGUF file or a folder, on ext4 or XFS");
  flags.add("output,o", "FILE", "On another drive; model.map by default");
  flags.parse(arguments);
  const std::string model = flags.get("model").path();
  const std::string output = flags.has("output") ? flags.get("output").path() : "model.map";

  const PluginLoader plugins;
  DriveQueue storage(plugins.create(read_pipeline().storage));
  nvme::open_model(storage, model);
  const spw::ExtentMap map = nvme::write_map(storage.paths(), output);
  for (const spw::MappedFile& file : map.files) {
    print(fmt::format("{}: {} bytes in {} runs on {}\n", file.name, file.bytes, file.runs.size(),
                      map.address));
  }
  inform("Wrote {}. Next, unmount the drive and run `sudo spillway nvme bind {}`.", output,
         map.address);
}

nvme::Drive named_drive(const Flags& flags) {
  if (flags.words().empty()) refuse("name a drive. `spillway nvme list` shows them.");
  return nvme::find_drive("/", flags.words()[0]);
}

void require_consent() {
  if (isatty(STDIN_FILENO) == 0) refuse("nothing was changed. To go ahead, add --yes.");
  std::cerr << "Go ahead? [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  if (answer != "y" && answer != "Y" && answer != "yes") refuse("nothing was changed.");
}

void carry_out(const std::vector<nvme::Step>& steps, const Flags& flags, bool ask) {
  if (steps.empty()) return print("There is nothing to do.\n");
  for (const nvme::Step& step : steps) print(step.description + "\n");
  if (flags.has("dry-run")) return;
  if (ask) require_consent();
  for (const nvme::Step& step : steps) step.run();
  inform("Done.");
}

void nvme_bind(const Arguments& arguments) {
  Flags flags("nvme bind DRIVE [FLAGS]",
              "Takes a drive from the kernel, for storage-vfio. Refuses one that is in use.\n"
              "DRIVE is a PCI address, a serial number, or a device such as /dev/nvme1n1.");
  flags.add_switch("yes,y", "Do not ask");
  flags.add_switch("dry-run", "Only show what would be done");
  flags.add("user", "NAME", "Let this user drive it, besides root");
  flags.add_switch("at-boot", "Also enable a systemd unit that binds it at every boot");
  flags.add_switch("no-iommu", "Without an IOMMU, where a fault can overwrite any memory");
  flags.parse(arguments, 1);
  const nvme::Binding binding{flags.text("user"), flags.has("no-iommu"), flags.has("at-boot")};
  carry_out(plan_bind("/", named_drive(flags), binding), flags, !flags.has("yes"));
}

void nvme_unbind(const Arguments& arguments) {
  Flags flags("nvme unbind ADDRESS", "Gives a drive back to the kernel, and removes its unit.");
  flags.add_switch("dry-run", "Only show what would be done");
  flags.parse(arguments, 1);
  carry_out(plan_unbind("/", named_drive(flags)), flags, false);
}

// The model or the map that the flags name, opened through the storage slot.
class NamedFiles {
 public:
  static void add_flags(Flags& flags) {
    flags.add("map", "FILE", "Read this map's files through storage-vfio");
    flags.add("model,m", "MODEL", "A GGUF file or a folder");
    flags.add("config", "FILE", "A pipeline file, for its model and its storage slot");
    flags.add("set", "KEY=VALUE", "Any key of the pipeline; repeatable");
    flags.add_switch("verbose,v", "Say what the drive reports");
  }

  NamedFiles(const Flags& flags, bool from_bound_drive)
      : pipeline_(pipeline_for(flags, from_bound_drive)),
        plugins_(pipeline_.plugin_paths),
        storage_(plugins_.create(pipeline_.streaming_storage.empty()
                                     ? pipeline_.storage
                                     : pipeline_.streaming_storage)) {
    if (!pipeline_.model.empty()) {
      files_ = nvme::open_model(storage_, pipeline_.model);
    } else if (has_map()) {
      for (const auto& file : spw::ExtentMap::load(pipeline_.storage.options["map"].path()).files) {
        files_.push_back({storage_.open(file.name).shard, 0, file.bytes});
      }
    }
    if (files_.empty()) refuse("name a model with -m, or a map with --map.");
  }

  std::string verify() { return nvme::verify(storage_, files_, has_map()); }

  std::string measure(double seconds) {
    const double speed = nvme::measure_reading(storage_, files_, seconds);
    if ((storage_.shard(0).flags & SPW_SHARD_CACHED) != 0) {
      warn("These reads pass through the page cache, so this may not be the drive's speed.");
    }
    return fmt::format("{:.3f} GB/s through {}\n", speed / 1e9, storage_.plugin().name());
  }

 private:
  static Pipeline pipeline_for(const Flags& flags, bool from_bound_drive) {
    if (!flags.has("map") && !flags.has("model") && !flags.has("config") && !flags.has("set")) {
      refuse("name a model with -m, or a map with --map.");
    }
    std::vector<Override> defaults;
    if (flags.has("map") || (from_bound_drive && !flags.has("config"))) {
      defaults.push_back({"tiers.storage.plugin", "storage-vfio"});
    }
    if (flags.has("map")) {
      defaults.push_back({"tiers.storage.options.map", flags.text("map"), "--map"});
    }
    Pipeline pipeline = pipeline_from(flags, {}, defaults);
    if (flags.has("map") && !pipeline.storage.options.contains("map")) {
      refuse("--map reads through storage-vfio, but --set chooses another plugin.");
    }
    return pipeline;
  }

  bool has_map() const {
    const auto found = pipeline_.storage.options.find("map");
    return found != pipeline_.storage.options.end() && !found->second.text().empty();
  }

  Pipeline pipeline_;
  PluginLoader plugins_;
  DriveQueue storage_;
  std::vector<Extent> files_;
};

void nvme_verify(const Arguments& arguments) {
  Flags flags("nvme verify --map FILE | -m MODEL [FLAGS]",
              "Reads all of a model from a bound drive, and compares it with the map's checksums\n"
              "and with the file, where that exists.");
  NamedFiles::add_flags(flags);
  flags.parse(arguments);
  print(NamedFiles(flags, true).verify());
}

void nvme_bench(const Arguments& arguments) {
  Flags flags("nvme bench --map FILE | -m MODEL [FLAGS]",
              "Measures how fast a storage plugin reads a model, with nothing else to do.");
  NamedFiles::add_flags(flags);
  flags.add("seconds", "X", "How long to read; 10 by default");
  flags.parse(arguments);
  const double seconds = flags.real("seconds", 10);
  if (seconds <= 0) refuse("--seconds must be above 0.");
  print(NamedFiles(flags, false).measure(seconds));
}

}  // namespace

int nvme_command(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&)> actions{
      {"list", nvme_list},     {"map", nvme_map},       {"bind", nvme_bind},
      {"unbind", nvme_unbind}, {"verify", nvme_verify}, {"bench", nvme_bench}};
  const auto action = arguments.empty() ? actions.end() : actions.find(arguments[0]);
  if (action != actions.end()) {
    action->second({arguments.begin() + 1, arguments.end()});
    return 0;
  }
  Flags flags(
      "nvme list|map|bind|unbind|verify|bench [FLAGS]",
      "Prepares a drive for storage-vfio: `map` the model, unmount, `bind`, then `verify`.\n"
      "`spillway nvme ACTION --help` says more.");
  flags.parse(arguments);
  refuse("nvme needs an action: list, map, bind, unbind, verify or bench.");
}

}  // namespace spillway::cli
