#include "plugin/plugin_loader.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <sstream>

#include "base/log.hpp"
#include "base/machine.hpp"
#include "base/spelling.hpp"
#include "base/timeline.hpp"
#include "base/units.hpp"
#include "plugin/kernel_set.hpp"

namespace spillway {

namespace {

// lib/spillway, seen from whichever holds this code: bin/spillway or lib/libspillway.so.
std::filesystem::path own_plugin_folder() {
  namespace fs = std::filesystem;
  Dl_info symbol;
  link_map* holder = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_plugin_folder), &symbol, reinterpret_cast<void**>(&holder),
          RTLD_DL_LINKMAP);
  const fs::path library = holder->l_name;
  if (library.empty()) {
    return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib/spillway";
  }
  // The name may be relative to a working directory that the program has left; the origin is not.
  std::array<char, PATH_MAX> origin{};
  dlinfo(holder, RTLD_DI_ORIGIN, origin.data());
  return fs::weakly_canonical(origin.data() / library.filename()).parent_path() / "spillway";
}

std::vector<std::filesystem::path> search_folders(const std::vector<std::filesystem::path>& paths) {
  std::vector folders{own_plugin_folder()};
  for (const auto& path : paths) {
    if (!std::filesystem::is_directory(path)) {
      refuse("plugin_paths names {}, which is not a folder.", path.string());
    }
    folders.push_back(path);
  }
  const char* listed = std::getenv("SPILLWAY_PLUGIN_PATH");
  std::istringstream entries(listed != nullptr ? listed : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  return folders;
}

// A choice's options, checked against what the plugin declares and completed with its defaults.
class OptionValues {
 public:
  OptionValues(const spw_plugin& plugin, const PluginChoice& choice) : texts_(plugin.option_count) {
    // PLUGIN.OPTION is for that one of a list of plugins.
    const std::string own_prefix = fmt::format("{}.", plugin.name);
    std::vector<std::string> names;
    for (const spw_option& option : std::span(plugin.options, plugin.option_count)) {
      names.emplace_back(option.name);
      auto given = choice.options.find(own_prefix + option.name);
      if (given == choice.options.end()) given = choice.options.find(option.name);
      const Setting by_default{{option.default_value != nullptr ? option.default_value : ""},
                               fmt::format("the default of {}'s {}", plugin.name, option.name),
                               {}};
      Setting setting = given != choice.options.end() ? given->second : by_default;
      if (choice.instance && option.type != SPW_OPTION_PATHS && setting.items.size() > 1) {
        if (*choice.instance >= setting.items.size()) {
          refuse("{} lists {} values, and there are more devices than that.", setting.place,
                 setting.items.size());
        }
        setting.items = {setting.items[*choice.instance]};
      }
      add(option, setting);
    }
    for (const auto& [key, setting] : choice.options) {
      const bool own = key.starts_with(own_prefix);
      const std::string name = key.substr(own ? own_prefix.size() : 0);
      const bool for_another =
          !own && key.find('.') != key.npos &&
          std::ranges::count(choice.plugins, key.substr(0, key.find('.'))) != 0;
      if (for_another || std::ranges::count(names, name) != 0) continue;
      if (names.empty()) refuse("{} is unknown: {} has no options.", setting.place, plugin.name);
      refuse("{} is not an option of {}. The nearest is {}.", setting.place, plugin.name,
             nearest_word(name, names));
    }
  }

  const std::vector<spw_option_value>& values() const { return values_; }

 private:
  void add(const spw_option& option, const Setting& setting) {
    spw_option_value value{option.name, 0, 0, nullptr};
    std::string& text = texts_[values_.size()];
    switch (option.type) {
      case SPW_OPTION_FLAG:
        value.integer = setting.flag() ? 1 : 0;
        break;
      case SPW_OPTION_INTEGER:
        value.integer = static_cast<int64_t>(setting.integer());
        break;
      case SPW_OPTION_SIZE:
        value.integer = static_cast<int64_t>(setting.size());
        break;
      case SPW_OPTION_REAL:
        value.real = setting.real();
        break;
      case SPW_OPTION_PATH:
        text = setting.path();
        break;
      case SPW_OPTION_PATHS:
        if (setting.items == std::vector<std::string>{"[]"}) break;
        for (const auto& path : setting.paths()) text += path.string() + "\n";
        break;
      default:
        text = setting.text();
    }
    value.text = text.c_str();
    values_.push_back(value);
  }

  std::vector<std::string> texts_;
  std::vector<spw_option_value> values_;
};

}  // namespace

PluginLoader::PluginLoader(const std::vector<std::filesystem::path>& paths, Timeline* timeline)
    : timeline_(timeline) {
  for (const auto& folder : search_folders(paths)) {
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
      if (entry.path().extension() == ".so") files_.emplace(entry.path().stem(), entry.path());
    }
  }
}

const spw_host* PluginLoader::services(const std::string& track_suffix) const {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = services_.try_emplace(track_suffix, Services{*this, track_suffix});
  spw_host& table = entry->second.table;
  if (!is_new) return &table;
  table.size = sizeof table;
  table.cores = usable_cores();
  table.context = &entry->second;
  table.log = [](void*, int32_t level, const char* message) { log_message(level, message); };
  table.now_ns = [](void*) { return now_ns(); };
  if (timeline_ != nullptr) {
    table.trace = [](void* host, const char* track, const char* name, uint64_t start_ns,
                     uint64_t end_ns) {
      const auto& self = *static_cast<Services*>(host);
      self.loader.timeline_->add(track + self.track_suffix, name, start_ns, end_ns);
    };
  }
  table.register_memory = [](void* host, void* address, uint64_t bytes, int32_t memory,
                             void** device_address, spw_error* error) {
    return spw::guard(error, [&] {
      const PluginLoader& self = static_cast<Services*>(host)->loader;
      if (self.device_ == nullptr && self.start_device_) self.start_device_();
      KernelSet* device = self.device_;
      if (device == nullptr) throw Failure(SPW_UNSUPPORTED, "there is no device kernel set");
      *device_address = device->register_memory(address, bytes, memory);
    });
  };
  table.unregister_memory = [](void* host, void* address) {
    KernelSet* device = static_cast<Services*>(host)->loader.device_;
    if (device != nullptr) device->unregister_memory(address);
  };
  return &table;
}

std::optional<std::filesystem::path> PluginLoader::find(const std::string& plugin) const {
  if (plugin.find('/') != std::string::npos) return plugin;
  const auto found = files_.find(plugin);
  if (found == files_.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string> PluginLoader::obstacle(const std::string& plugin) const {
  const auto path = find(plugin);
  if (!path) return "it is not part of this build";
  try {
    spw::call(PluginLibrary(*path).entry().probe, services());
  } catch (const Failure& failure) {
    return failure.what();
  }
  return std::nullopt;
}

size_t PluginLoader::listed_instances(const PluginChoice& choice) const {
  size_t most = 1;
  for (const auto& [name, setting] : choice.options) {
    const auto takes_a_list = [&, &name = name](const std::string& plugin) {
      const auto path = find(plugin);
      if (!path) return false;
      const PluginLibrary library(*path);
      return std::ranges::any_of(std::span(library.entry().options, library.entry().option_count),
                                 [&](const spw_option& option) {
                                   return option.name == name && option.type == SPW_OPTION_PATHS;
                                 });
    };
    if (setting.items.size() > most && std::ranges::none_of(choice.plugins, takes_a_list)) {
      most = setting.items.size();
    }
  }
  return most;
}

void PluginLoader::validate(const PluginChoice& choice) const {
  // Of several candidates, some may well be missing.
  if (choice.plugins.size() != 1) return;
  const auto path = find(choice.plugins[0]);
  if (!path) {
    std::vector<std::string> names;
    for (const auto& file : files_) names.push_back(file.first);
    refuse("{}: there is no plugin named {}. The nearest is {}; `spillway plugins list` has all.{}",
           choice.place, choice.plugins[0], nearest_word(choice.plugins[0], names),
           SPILLWAY_HAS_CUDA != 0
               ? ""
               : " Those for a GPU are missing, since this build found no CUDA Toolkit.");
  }
  const OptionValues checked(PluginLibrary(*path).entry(), choice);
}

Plugin PluginLoader::create(const PluginChoice& choice, const std::string& track_suffix) const {
  if (choice.empty())
    refuse("{} cannot be none: a model needs a plugin in this role.", choice.place);
  validate(choice);
  std::string reasons;
  for (const std::string& name : choice.plugins) {
    if (const auto reason = obstacle(name)) {
      reasons +=
          fmt::format("{}{} cannot run here: {}", reasons.empty() ? "" : "; ", name, *reason);
      continue;
    }
    if (!reasons.empty()) debug("{}. Using {}.", reasons, name);
    const PluginLibrary library(*find(name));
    const OptionValues options(library.entry(), choice);
    void* self = nullptr;
    try {
      spw::call(library.entry().create, services(track_suffix), options.values().data(),
                options.values().size(), &self);
    } catch (const Failure& failure) {
      // The plugin knows what is wrong with an option, but not where it was written.
      std::string places;
      for (const auto& [key, setting] : choice.options) {
        if (setting.place != key) places += (places.empty() ? "" : ", ") + setting.place;
      }
      if (failure.status() != SPW_BAD_INPUT || places.empty()) throw;
      refuse("{}: {}", places, failure.what());
    }
    return {library, self};
  }
  refuse("{}", reasons);
}

}  // namespace spillway
