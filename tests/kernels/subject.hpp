#pragma once

#include <map>
#include <memory>
#include <string>

#include "plugin/kernel_set.hpp"
#include "plugin/plugin_loader.hpp"

namespace spillway::test {

// A kernel set under test, or the reason why this machine cannot run it.
struct Subject {
  Subject(const std::string& plugin, const std::map<std::string, std::string>& options) {
    obstacle = host.obstacle(plugin).value_or("");
    if (!obstacle.empty()) return;
    try {
      kernels = std::make_unique<KernelSet>(host.create(choose_plugin(plugin, options)));
    } catch (const Failure& failure) {
      if (failure.status() != SPW_UNSUPPORTED) throw;
      obstacle = failure.what();
    }
  }

  PluginLoader host;
  std::unique_ptr<KernelSet> kernels;
  std::string obstacle;
};

}  // namespace spillway::test
