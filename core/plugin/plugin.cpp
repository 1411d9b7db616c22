#include "plugin/plugin.hpp"

#include <boost/dll/shared_library.hpp>
#include <cstring>

namespace spillway {

PluginLibrary::PluginLibrary(const std::filesystem::path& path) : path_(path) {
  namespace dll = boost::dll;
  // Never unloaded: a GPU runtime leaves threads and exit handlers behind.
  const auto mode = dll::load_mode::rtld_now | static_cast<dll::load_mode::type>(RTLD_NODELETE);
  std::shared_ptr<dll::shared_library> library;
  try {
    library = std::make_shared<dll::shared_library>(std::filesystem::absolute(path).string(), mode);
  } catch (const std::exception& problem) {
    const std::string_view cause = problem.what();
    constexpr std::string_view lead = "dlerror system message: ";
    const size_t start = cause.find(lead) == std::string::npos ? 0 : cause.find(lead) + lead.size();
    refuse("cannot load {}: {}.", path.string(), cause.substr(start, cause.rfind("):") - start));
  }
  handle_ = library;
  if (!library->has("spw_plugin_entry")) {
    refuse("{} is no spillway plugin: it does not export spw_plugin_entry.", path.string());
  }
  entry_ = library->get<const spw_plugin*()>("spw_plugin_entry")();
  if (entry_ != nullptr && entry_->revision != SPW_PLUGIN_REVISION) {
    refuse("{} was built for plugin revision {}, and this spillway has revision {}.", path.string(),
           entry_->revision, SPW_PLUGIN_REVISION);
  }
  if (entry_ == nullptr || entry_->size < sizeof(spw_plugin) || entry_->name == nullptr ||
      entry_->summary == nullptr || entry_->probe == nullptr || entry_->create == nullptr ||
      entry_->destroy == nullptr || entry_->find_interface == nullptr) {
    refuse("{} has an incomplete spw_plugin table.", path.string());
  }
}

// Every table is its size, and then nothing but functions.
const void* PluginLibrary::table(const char* interface_id, size_t bytes) const {
  const void* table = entry_->find_interface(interface_id);
  if (table == nullptr) {
    refuse("{} cannot fill this role: it does not offer {}.", path_.string(), interface_id);
  }
  if (const uint32_t size = *static_cast<const uint32_t*>(table); size < bytes) {
    refuse("{}: the table of {} gives its size as {}, not {}.", path_.string(), interface_id, size,
           bytes);
  }
  for (size_t i = 1; i < bytes / sizeof(uintptr_t); ++i) {
    uintptr_t function = 0;
    std::memcpy(&function, static_cast<const uintptr_t*>(table) + i, sizeof function);
    if (function == 0) {
      refuse("{}: function {} of the table of {} is NULL.", path_.string(), i, interface_id);
    }
  }
  return table;
}

Plugin::Plugin(const PluginLibrary& library, void* self)
    : library_(library), self_(self, library.entry().destroy) {}

}  // namespace spillway
