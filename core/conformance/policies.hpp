// What every plugin, every source of memory and every policy must do. The host survives bad advice
// by ignoring it; these cases tell the author instead.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "plugin/plugin.hpp"

namespace spillway::conformance {

// Makes a fresh instance.
using PluginFactory = std::function<Plugin()>;

struct PolicyCase {
  std::string_view name;
  // Throws a Failure that says what is wrong.
  void (*run)(const PluginFactory& create);
};

// Thrown by a case that the plugin may turn down, and did.
struct Declined {
  std::string reason;
};

std::span<const PolicyCase> memory_cases();
std::span<const PolicyCase> prefetch_cases();
std::span<const PolicyCase> expert_advice_cases();
std::span<const PolicyCase> skip_cases();
std::span<const PolicyCase> draft_cases();

// The entry table's options, and the interfaces that it hands out.
void check_entry(const PluginLibrary& library);
// The interfaces of this revision that it offers.
std::vector<std::string_view> offered_interfaces(const spw_plugin& entry);

}  // namespace spillway::conformance
