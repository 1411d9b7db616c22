#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "base/error.hpp"
#include "spillway/plugin.h"

namespace spillway {

// A loaded shared object whose entry table has been checked.
class PluginLibrary {
 public:
  // Refuses a file that is no plugin of this revision, naming the file and the cause.
  explicit PluginLibrary(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const spw_plugin& entry() const { return *entry_; }
  // Refuses a table that is absent, or lacks a function in its first `bytes`.
  const void* table(const char* interface_id, size_t bytes) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<void> handle_;
  const spw_plugin* entry_ = nullptr;
};

// An instance of a plugin. Copies share it. It must not outlive its PluginLoader.
class Plugin {
 public:
  Plugin(const PluginLibrary& library, void* self);

  std::string name() const { return library_.entry().name; }
  void* self() const { return self_.get(); }
  bool offers(const char* interface_id) const {
    return library_.entry().find_interface(interface_id) != nullptr;
  }

  template <class Table>
  const Table& table(const char* interface_id) const {
    return *static_cast<const Table*>(library_.table(interface_id, sizeof(Table)));
  }

  // Calls `function(self, arguments..., &error)` and throws its failure.
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const {
    spw::call(function, self(), arguments...);
  }

 private:
  PluginLibrary library_;
  std::shared_ptr<void> self_;
};

}  // namespace spillway
