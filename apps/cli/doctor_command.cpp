#include "commands.hpp"
#include "common_flags.hpp"
#include "nvme/doctor.hpp"
#include "nvme/reading.hpp"
#include "plugin/plugin_loader.hpp"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

nvme::Finding examine_drive_speed(const PluginLoader& plugins, const Pipeline& pipeline,
                                  const std::string& path) {
  constexpr double seconds = 2;
  DriveQueue storage(plugins.create(pipeline.streaming_storage));
  const double speed = nvme::measure_reading(storage, nvme::open_model(storage, path), seconds);
  const auto drive = nvme::drive_with(nvme::block_device_of(path));
  auto finding =
      nvme::judge_drive_speed(path, speed, drive ? nvme::links_of(drive->pci) : std::nullopt);
  if ((storage.shard(0).flags & SPW_SHARD_CACHED) != 0) finding.fact += ", through the page cache";
  return finding;
}

}  // namespace

int doctor_command(const Arguments& arguments) {
  Flags flags("doctor [-m MODEL]", "Says what limits this machine, and how to fix it.");
  flags.add("model,m", "MODEL", "Also measure the drive that this model lies on");
  flags.parse(arguments);

  const Pipeline pipeline = read_pipeline();
  const PluginLoader plugins;
  std::vector<nvme::Finding> findings = nvme::examine_machine("/");
  findings.push_back(
      flags.has("model")
          ? examine_drive_speed(plugins, pipeline, flags.get("model").path())
          : nvme::Finding{"Drive speed", "not measured: name a model on the drive with -m"});
  for (const auto& [name, file] : plugins.files()) {
    if (const auto reason = plugins.obstacle(name)) {
      findings.push_back({"Plugin", name + " cannot run here: " + *reason});
    }
  }
  print(format_findings(findings));
  return 0;
}

}  // namespace spillway::cli
