#include <fmt/ranges.h>

#include <array>

#include "commands.hpp"
#include "common_flags.hpp"
#include "spillway/draft.h"
#include "spillway/prefetch.h"
#include "spillway/skip.h"
#include "spillway/storage.h"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

std::string describe_plugin(const PluginHost& plugins, const std::string& name,
                            const PluginLibrary& library) {
  constexpr std::array known{SPW_KERNELS_INTERFACE,  SPW_STORAGE_INTERFACE, SPW_MEMORY_INTERFACE,
                             SPW_PREFETCH_INTERFACE, SPW_SKIP_INTERFACE,    SPW_DRAFT_INTERFACE};
  const spw_plugin& entry = library.entry();
  std::vector<const char*> offered;
  for (const char* id : known) {
    if (entry.find_interface(id) != nullptr) offered.push_back(id);
  }
  std::string text = fmt::format("{} ({}): {}\n", name, fmt::join(offered, ", "), entry.summary);
  if (const auto reason = plugins.obstacle(name)) {
    text += fmt::format("    cannot run here: {}\n", *reason);
  }
  for (const spw_option& option : std::span(entry.options, entry.option_count)) {
    const std::string usual = option.default_value != nullptr ? option.default_value : "";
    text += fmt::format("    {:<28}{}\n", fmt::format("{}: {}", option.name, usual), option.help);
  }
  return text;
}

int list_plugins(const PluginHost& plugins) {
  for (const auto& [name, path] : plugins.files()) {
    try {
      print(describe_plugin(plugins, name, PluginLibrary(path)));
    } catch (const Failure& failure) {
      print(fmt::format("{}: {}\n", name, failure.what()));
    }
  }
  return 0;
}

}  // namespace

int plugins_command(const Arguments& arguments) {
  Flags flags("plugins list [FLAGS]", "Lists the plugins, with their options and defaults.");
  add_pipeline_flags(flags);
  flags.parse(arguments, 1);
  if (flags.words() != Arguments{"list"}) refuse("usage: spillway plugins list");
  return list_plugins(PluginHost(pipeline_from(flags).plugin_paths));
}

}  // namespace spillway::cli
