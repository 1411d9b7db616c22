#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/pipeline.hpp"
#include "plugin/plugin.hpp"

namespace spillway {

class KernelSet;
class Timeline;

// Finds plugins, makes instances of them, and gives them the host's services.
class PluginLoader {
 public:
  // Looks in ../lib/spillway beside the program, then in `paths` and SPILLWAY_PLUGIN_PATH.
  explicit PluginLoader(const std::vector<std::filesystem::path>& paths = {},
                        Timeline* timeline = nullptr);
  PluginLoader(const PluginLoader&) = delete;
  PluginLoader& operator=(const PluginLoader&) = delete;

  // The file of each plugin, by name.
  const std::map<std::string, std::filesystem::path>& files() const { return files_; }
  // Why the plugin of this name, or in this file, cannot run here. Empty when it can.
  std::optional<std::string> obstacle(const std::string& plugin) const;

  // The length of the longest list among options that take one value. See PluginChoice::instance.
  size_t listed_instances(const PluginChoice& choice) const;
  // Refuses an unknown plugin or option without creating anything.
  void validate(const PluginChoice& choice) const;
  // The choice's first plugin that can run here. Refuses, with the reasons, when none can.
  // The names of its tracks in the timeline end with `track_suffix`.
  Plugin create(const PluginChoice& choice, const std::string& track_suffix = "") const;

  // The kernel set, or null, that serves plugins' requests to register memory.
  void set_device(KernelSet* device) { device_ = device; }
  // Called at such a request while there is none, to give its owner the chance to set one.
  void on_missing_device(std::function<void()> start) { start_device_ = std::move(start); }
  Timeline* timeline() const { return timeline_; }

 private:
  struct Services {
    const PluginLoader& loader;
    std::string track_suffix;
    spw_host table{};
  };

  std::optional<std::filesystem::path> find(const std::string& plugin) const;
  const spw_host* services(const std::string& track_suffix = "") const;

  std::map<std::string, std::filesystem::path> files_;
  Timeline* timeline_;
  KernelSet* device_ = nullptr;
  std::function<void()> start_device_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Services> services_;  // by their suffix
};

}  // namespace spillway
