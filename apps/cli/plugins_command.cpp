#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>

#include "commands.hpp"
#include "common_flags.hpp"
#include "conformance/kernels.hpp"
#include "conformance/policies.hpp"
#include "conformance/storage_suite.hpp"
#include "plugin/plugin_loader.hpp"
#include "spillway/draft.h"
#include "spillway/experts.h"
#include "spillway/memory.h"
#include "spillway/prefetch.h"
#include "spillway/skip.h"
#include "spillway/storage.h"
#include "terminal.hpp"

namespace spillway::cli {

namespace {

std::string describe_plugin(const PluginLoader& plugins, const std::string& name,
                            const PluginLibrary& library) {
  const spw_plugin& entry = library.entry();
  const auto offered = conformance::offered_interfaces(entry);
  std::string text = fmt::format("{} ({}): {}\n", name, fmt::join(offered, ", "), entry.summary);
  if (const auto reason = plugins.obstacle(name)) {
    text += fmt::format("    cannot run here: {}\n", *reason);
  }
  for (const spw_option& option : std::span(entry.options, entry.option_count)) {
    const std::string usual = option.default_value != nullptr ? option.default_value : "";
    text += fmt::format("    {:<28}{}\n", fmt::format("{}: {}", option.name, usual),
                        option.help != nullptr ? option.help : "");
  }
  return text;
}

int list_plugins(const PluginLoader& plugins) {
  for (const auto& [name, path] : plugins.files()) {
    try {
      print(describe_plugin(plugins, name, PluginLibrary(path)));
    } catch (const Failure& failure) {
      print(fmt::format("{}: {}\n", name, failure.what()));
    }
  }
  return 0;
}

// Prints a case's name before it runs, so that a crash or a hang can be placed.
class Scorecard {
 public:
  // Returns whether it passed.
  bool run(std::string_view suite, std::string_view name, const std::function<void()>& body) {
    print(fmt::format("{:<16}{:<60} ", suite, name));
    try {
      body();
      ++passed_;
      print("ok\n");
      return true;
    } catch (const conformance::Declined& declined) {
      ++declined_;
      print(fmt::format("declined: {}\n", declined.reason));
    } catch (const std::exception& problem) {
      ++failed_;
      print(fmt::format("FAILED: {}\n", problem.what()));
    }
    return false;
  }

  int close() const {
    print(fmt::format("{} passed, {} failed, {} declined\n", passed_, failed_, declined_));
    return failed_ == 0 ? 0 : 1;
  }

 private:
  int passed_ = 0;
  int failed_ = 0;
  int declined_ = 0;
};

class SuiteFolder {
 public:
  explicit SuiteFolder(const std::filesystem::path& parent) : path_(parent / "spillway-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      refuse("cannot write in {}: {}. Choose another --folder.", parent.string(),
             std::strerror(errno));
    }
  }
  SuiteFolder(const SuiteFolder&) = delete;
  SuiteFolder& operator=(const SuiteFolder&) = delete;
  ~SuiteFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void check_kernels(const Plugin& plugin, Scorecard& card) {
  KernelSet kernels(plugin);
  for (const KernelCase& next : kernel_cases()) {
    check_interrupt();
    card.run(SPW_KERNELS_INTERFACE, next.name, [&] {
      try {
        next.run(kernels);
      } catch (const Failure& failure) {
        if (!(next.optional || next.newer) || failure.status() != SPW_UNSUPPORTED) throw;
        throw conformance::Declined{failure.what()};
      }
    });
  }
}

void check_storage(const conformance::PluginFactory& create, KernelSet& device,
                   const std::filesystem::path& parent, Scorecard& card) {
  const SuiteFolder folder(parent);
  conformance::write_storage_files(folder.path());
  const conformance::StorageSubject subject{create, folder.path(), true,
                                            device.is_cpu() ? nullptr : &device};
  for (const auto& next : conformance::storage_cases()) {
    check_interrupt();
    if (next.applies_to(subject))
      card.run(SPW_STORAGE_INTERFACE, next.name, [&] { next.run(subject); });
  }
}

PluginChoice choice_to_check(const PluginLoader& plugins, const std::string& word,
                             const Flags& flags) {
  // A plugin's name has no ending, so this one is a file of the working directory.
  const bool is_file = word.ends_with(".so") || word.find('/') != std::string::npos;
  PluginChoice choice = choose_plugin(is_file ? std::filesystem::absolute(word).string() : word);
  for (const std::string& assignment : flags.all("option")) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) refuse("--option takes NAME=VALUE, not \"{}\".", assignment);
    const std::string name = assignment.substr(0, equals);
    choice.options[name] = {{assignment.substr(equals + 1)}, "--option " + name, {}};
  }
  if (!is_file) plugins.validate(choice);
  return choice;
}

int check_plugin(const std::string& word, const Flags& flags) {
  const Pipeline pipeline = pipeline_from(flags);
  PluginLoader plugins(pipeline.plugin_paths);
  std::optional<KernelSet> device;
  const auto start_device = [&]() -> KernelSet& {
    if (!device) plugins.set_device(&device.emplace(plugins.create(pipeline.device_kernels)));
    return *device;
  };
  plugins.on_missing_device(start_device);
  const PluginChoice choice = choice_to_check(plugins, word, flags);
  const auto named = plugins.files().find(choice.plugins[0]);
  const PluginLibrary library(named != plugins.files().end() ? named->second.string()
                                                             : choice.plugins[0]);
  Scorecard card;
  if (!card.run("spw_plugin", "HasValidOptionsAndTables",
                [&] { conformance::check_entry(library); })) {
    return card.close();
  }
  const conformance::PluginFactory create = [&] { return plugins.create(choice); };
  // A bad option, or a machine that lacks something, is no fault of the plugin's.
  create();

  catch_interrupts();
  const auto offers = [&](const char* id) { return library.entry().find_interface(id) != nullptr; };
  if (offers(SPW_KERNELS_INTERFACE)) check_kernels(create(), card);
  if (offers(SPW_STORAGE_INTERFACE)) {
    check_storage(create, start_device(),
                  flags.path("folder", std::filesystem::temp_directory_path()), card);
  }
  for (const auto& [id, cases] :
       {std::pair(SPW_MEMORY_INTERFACE, conformance::memory_cases()),
        std::pair(SPW_PREFETCH_INTERFACE, conformance::prefetch_cases()),
        std::pair(SPW_EXPERTS_INTERFACE, conformance::expert_advice_cases()),
        std::pair(SPW_SKIP_INTERFACE, conformance::skip_cases()),
        std::pair(SPW_DRAFT_INTERFACE, conformance::draft_cases())}) {
    if (!offers(id)) continue;
    for (const auto& next : cases) card.run(id, next.name, [&] { next.run(create); });
  }
  check_interrupt();
  return card.close();
}

}  // namespace

int plugins_command(const Arguments& arguments) {
  Flags flags("plugins list [FLAGS]\n       spillway plugins check PATH [FLAGS]",
              "Lists the plugins with their options, or runs the conformance suite of each\n"
              "interface that one offers. PATH may also be a plugin's name.");
  flags.add("option", "NAME=VALUE", "For the plugin that is checked; repeatable");
  flags.add("folder", "FOLDER", "For the storage suite's files; the temporary folder by default");
  add_pipeline_flags(flags);
  flags.parse(arguments, 2);
  const Arguments& words = flags.words();
  if (words.size() == 2 && words[0] == "check") return check_plugin(words[1], flags);
  if (words != Arguments{"list"}) refuse("usage: spillway plugins list, or plugins check PATH");
  return list_plugins(PluginLoader(pipeline_from(flags).plugin_paths));
}

}  // namespace spillway::cli
