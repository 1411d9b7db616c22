// Usage, inside the guest: vfio-conformance prepare|check FOLDER MAP
// `prepare` puts the suite's files on a mounted drive and maps them. `check` needs the drive bound.
#include "conformance/storage_suite.hpp"
#include "nvme/mapping.hpp"
#include "plugin/plugin_loader.hpp"

int main(int count, char** arguments) try {
  using namespace spillway;
  if (count != 4) refuse("give prepare or check, a folder and a map");
  const std::filesystem::path folder = arguments[2];
  const std::string map = arguments[3];
  if (std::string_view(arguments[1]) == "prepare") {
    conformance::write_storage_files(folder);
    nvme::write_map({folder / "long.bin", folder / "short.bin"}, map);
    return 0;
  }
  const PluginLoader host;
  const conformance::StorageSubject subject{
      [&] {
        return host.create(choose_plugin("storage-vfio", {{"map", map}}));
      },
      folder, false};
  for (const auto& test_case : conformance::storage_cases()) {
    if (!test_case.applies_to(subject)) continue;
    fmt::print(stderr, "{}\n", test_case.name);
    test_case.run(subject);
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "FAILED: %s\n", failure.what());
  return 1;
}
