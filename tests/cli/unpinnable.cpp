// kernels-cpu on a machine that refuses to pin memory.
#include <dlfcn.h>

#include <cstdio>

#include "spillway/kernels.h"

namespace {

const spw_plugin& wrapped_plugin() {
  static const spw_plugin* const plugin = reinterpret_cast<decltype(&spw_plugin_entry)>(
      dlsym(dlopen(KERNELS_CPU, RTLD_NOW), "spw_plugin_entry"))();
  return *plugin;
}

const void* find_unpinnable(const char* id) {
  const auto* found = static_cast<const spw_kernels*>(wrapped_plugin().find_interface(id));
  if (found == nullptr) return nullptr;
  static spw_kernels table = *found;
  table.register_memory = [](void*, void*, uint64_t, int32_t, void**, spw_error* error) {
    std::snprintf(error->message, sizeof error->message, "the memlock limit is reached");
    return spw_status{SPW_NO_MEMORY};
  };
  return &table;
}

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static spw_plugin plugin = wrapped_plugin();
  plugin.find_interface = find_unpinnable;
  return &plugin;
}
