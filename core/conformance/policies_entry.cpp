#include <algorithm>
#include <array>
#include <set>

#include "conformance/policies.hpp"
#include "spillway/draft.h"
#include "spillway/experts.h"
#include "spillway/kernels.h"
#include "spillway/memory.h"
#include "spillway/prefetch.h"
#include "spillway/skip.h"
#include "spillway/storage.h"

namespace spillway::conformance {

namespace {

struct KnownInterface {
  const char* id;
  size_t bytes;
};

constexpr std::array known_interfaces{KnownInterface{SPW_KERNELS_INTERFACE, sizeof(spw_kernels)},
                                      KnownInterface{SPW_STORAGE_INTERFACE, sizeof(spw_storage)},
                                      KnownInterface{SPW_MEMORY_INTERFACE, sizeof(spw_memory)},
                                      KnownInterface{SPW_PREFETCH_INTERFACE, sizeof(spw_prefetch)},
                                      KnownInterface{SPW_EXPERTS_INTERFACE, sizeof(spw_experts)},
                                      KnownInterface{SPW_SKIP_INTERFACE, sizeof(spw_skip)},
                                      KnownInterface{SPW_DRAFT_INTERFACE, sizeof(spw_draft)}};

void check_options(const spw_plugin& entry) {
  if (entry.option_count > 0 && entry.options == nullptr) fail("its options are NULL.");
  std::set<std::string_view> names;
  for (const spw_option& option : std::span(entry.options, entry.option_count)) {
    if (option.name == nullptr || *option.name == '\0') fail("an option has no name.");
    if (!names.insert(option.name).second) fail("the option {} is declared twice.", option.name);
    if (option.type < SPW_OPTION_FLAG || option.type > SPW_OPTION_PATHS) {
      fail("the option {} has the unknown type {}.", option.name, option.type);
    }
    if (option.help == nullptr || *option.help == '\0') {
      fail("the option {} has no help.", option.name);
    }
  }
}

}  // namespace

std::vector<std::string_view> offered_interfaces(const spw_plugin& entry) {
  std::vector<std::string_view> offered;
  for (const KnownInterface& known : known_interfaces) {
    if (entry.find_interface(known.id) != nullptr) offered.emplace_back(known.id);
  }
  return offered;
}

void check_entry(const PluginLibrary& library) {
  const spw_plugin& entry = library.entry();
  check_options(entry);
  if (offered_interfaces(entry).empty()) fail("it offers no interface that this spillway knows.");
  for (const KnownInterface& known : known_interfaces) {
    if (entry.find_interface(known.id) != nullptr) library.table(known.id, known.bytes);
    const std::string unheard_of = std::string(known.id) + "000";
    if (entry.find_interface(unheard_of.c_str()) != nullptr) {
      fail("it hands out a table for {}, a revision that it cannot know.", unheard_of);
    }
  }
}

}  // namespace spillway::conformance
