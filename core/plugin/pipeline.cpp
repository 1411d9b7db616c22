#include "plugin/pipeline.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <set>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "base/tiers.hpp"
#include "base/units.hpp"
#include "default_pipeline.hpp"
#include "spillway/operations.h"

namespace spillway {

namespace {

constexpr uint64_t most_pipeline_bytes = 256 * KiB;
constexpr uint64_t most_context = 1U << 24;
constexpr uint64_t most_pass_tokens = 1U << 15;

using Assign = std::function<void(Pipeline&, const Setting&)>;

const std::map<std::string, PluginChoice Pipeline::*> role_keys = {
    {"kernels.device", &Pipeline::device_kernels},
    {"kernels.host", &Pipeline::cpu_kernels},
    {"tiers.host", &Pipeline::ram_memory},
    {"tiers.storage", &Pipeline::storage},
    {"tiers.storage.streaming", &Pipeline::streaming_storage},
    {"policies.prefetch", &Pipeline::prefetch},
    {"policies.skip", &Pipeline::skip},
    {"policies.draft", &Pipeline::draft}};

uint64_t count_up_to(const Setting& setting, uint64_t most) {
  const uint64_t count = setting.integer();
  if (count < 1 || count > most) {
    refuse("{} must be from 1 to {}, not {}.", setting.place, most, count);
  }
  return count;
}

Assign auto_size(std::optional<uint64_t> Pipeline::*field) {
  return [=](Pipeline& to, const Setting& from) { to.*field = from.unless_auto(&Setting::size); };
}

Assign auto_count(std::optional<uint64_t> Pipeline::*field, uint64_t most) {
  return [=](Pipeline& to, const Setting& from) {
    to.*field = from.text() == "auto" ? std::nullopt : std::optional(count_up_to(from, most));
  };
}

Assign auto_share(std::optional<double> Pipeline::*field) {
  return [=](Pipeline& to, const Setting& from) {
    const std::optional<double> share = to.*field = from.unless_auto(&Setting::real);
    if (share && (*share < 0 || *share > 1)) {
      refuse("{} must be auto or from 0 to 1, not {}.", from.place, from.text());
    }
  };
}

Assign model_name(std::string Pipeline::*field) {
  return [=](Pipeline& to, const Setting& from) {
    const bool is_path = !from.text().starts_with("hf:") && !from.text().starts_with("ollama:");
    to.*field = is_path ? from.path().string() : from.text();
  };
}

const std::map<std::string, Assign> value_keys = {
    {"model", model_name(&Pipeline::model)},
    {"context", auto_count(&Pipeline::context, most_context)},
    {"plugin_paths", [](Pipeline& to, const Setting& from) { to.plugin_paths = from.paths(); }},
    {"pass_tokens",
     [](Pipeline& to, const Setting& from) {
       to.pass_tokens = count_up_to(from, most_pass_tokens);
     }},
    {"span_tokens", auto_count(&Pipeline::span_tokens, most_context)},
    {"tiers.warm_start", [](Pipeline& to, const Setting& from) { to.warm_start = from.flag(); }},
    {"kv_cache",
     [](Pipeline& to, const Setting& from) {
       if (from.text() != "f16" && from.text() != "q8") {
         refuse("{} must be f16 or q8, not \"{}\".", from.place, from.text());
       }
       to.cache_type = from.text() == "q8" ? SPW_TYPE_KV_Q8 : SPW_TYPE_KV_F16;
     }},
    {"kernels.device.count", auto_count(&Pipeline::device_count, most_devices)},
    {"kernels.device.share", auto_share(&Pipeline::secondary_share)},
    {"kernels.host.share", auto_share(&Pipeline::cpu_share)},
    {"tiers.tile", auto_size(&Pipeline::tile_bytes)},
    {"tiers.vram",
     [](Pipeline& to, const Setting& from) {
       to.vram.clear();
       for (const Setting& cap : from.each()) to.vram.push_back(cap.unless_auto(&Setting::budget));
     }},
    {"tiers.ram",
     [](Pipeline& to, const Setting& from) { to.ram = from.unless_auto(&Setting::budget); }},
    {"tiers.device.weights", auto_size(&Pipeline::device_weights)},
    {"tiers.device.ring", auto_size(&Pipeline::device_ring)},
    {"tiers.device.experts", auto_size(&Pipeline::device_experts)},
    {"tiers.host.experts", auto_size(&Pipeline::ram_experts)},
    {"tiers.device.state", auto_size(&Pipeline::device_state)},
    {"tiers.host.state", auto_size(&Pipeline::ram_state)},
    {"tiers.host.weights", auto_size(&Pipeline::ram_weights)},
    {"tiers.host.ring", auto_size(&Pipeline::ram_ring)},
    {"tiers.storage.timeout",
     [](Pipeline& to, const Setting& from) {
       to.read_timeout = from.real();
       if (to.read_timeout <= 0 || to.read_timeout > 86400) {
         refuse("{} must be above 0 and at most 86400, not {}.", from.place, from.text());
       }
     }},
    {"policies.draft.model", model_name(&Pipeline::draft_model)},
    {"policies.draft.device",
     [](Pipeline& to, const Setting& from) {
       to.draft_device = from.unless_auto(&Setting::integer);
     }},
    {"policies.draft.head",
     [](Pipeline& to, const Setting& from) { to.draft_head = from.unless_auto(&Setting::flag); }},
    {"policies.draft.nodes", auto_count(&Pipeline::draft_nodes, 1024)},
    {"policies.draft.children", auto_count(&Pipeline::draft_children, SPW_MOST_TOP_K)},
    {"policies.draft.depth", auto_count(&Pipeline::draft_depth, 128)}};

// Every key, and every section that leads to one.
std::vector<std::string> known_keys() {
  std::set<std::string> keys;
  const auto add = [&](std::string key) {
    while (keys.insert(key).second) key = key.substr(0, key.rfind('.'));
  };
  for (const auto& entry : value_keys) add(entry.first);
  for (const auto& entry : role_keys) {
    add(entry.first + ".plugin");
    add(entry.first + ".options");
  }
  return {keys.begin(), keys.end()};
}

// What editors and web pages put in that looks like a space.
std::string_view unseen_cause(std::string_view yaml) {
  if (yaml.find("\n\t") != std::string::npos) return " Indent with spaces, not tabs.";
  if (yaml.find("\u00A0") != std::string::npos)
    return " Replace its no-break spaces with plain ones.";
  return "";
}

// Applies one source of settings on top of the pipeline so far.
class Layer {
 public:
  Layer(Pipeline& pipeline, const Pipeline* defaults, std::string source,
        std::filesystem::path folder, bool has_lines)
      : pipeline_(pipeline),
        defaults_(defaults),
        source_(std::move(source)),
        folder_(std::move(folder)),
        has_lines_(has_lines) {}

  void apply_text(const std::string& key, const std::string& yaml) {
    try {
      const std::vector<YAML::Node> documents = YAML::LoadAll(yaml);
      if (documents.size() > 1 && !documents[1].IsNull()) {
        refuse("{} holds several YAML documents. Keep one.", source_);
      }
      if (documents.empty() && !key.empty()) refuse("{} {} needs a value.", source_, key);
      if (!documents.empty()) apply(key, documents[0], documents[0].Mark());
    } catch (const YAML::Exception& problem) {
      refuse("{} is not valid YAML: {}.{}", locate(problem.mark, "this"), problem.msg,
             unseen_cause(yaml));
    }
    finish();
  }

  void apply_plain(const std::string& key, const std::string& text) {
    assign(key, {{text}, source_, folder_});
    finish();
  }

 private:
  std::string locate(const YAML::Mark& mark, const std::string& key) const {
    return has_lines_ ? fmt::format("{}:{}: {}", source_, mark.line + 1, key)
                      : fmt::format("{} {}", source_, key);
  }

  static bool is_option(const std::string& key) {
    const size_t at = key.find(".options.");
    return at != std::string::npos && role_keys.contains(key.substr(0, at));
  }

  void apply(const std::string& key, const YAML::Node& node, const YAML::Mark& mark) {
    static const std::vector<std::string> keys = known_keys();
    const std::string place = locate(mark, key.empty() ? "the pipeline" : key);
    if (!key.empty() && !is_option(key) && !std::ranges::binary_search(keys, key)) {
      refuse("{} is not a known key. The nearest is {}.", place, nearest_word(key, keys));
    }
    if (!seen_.insert(key).second) refuse("{} is given twice.", place);
    if (node.IsNull()) return;
    if (is_option(key) || value_keys.contains(key) || key.ends_with(".plugin")) {
      assign(key, read_setting(node, place));
      return;
    }
    if (!node.IsMap()) refuse("{} must hold keys, as in {{key: value}}.", place);
    for (const auto& entry : node) {
      apply((key.empty() ? "" : key + ".") + entry.first.Scalar(), entry.second,
            entry.first.Mark());
    }
  }

  Setting read_setting(const YAML::Node& node, const std::string& place) const {
    Setting setting{{}, place, folder_};
    if (node.IsScalar()) setting.items.push_back(node.Scalar());
    for (const auto& item : node) {
      if (node.IsMap() || !item.IsScalar()) refuse("{} takes a value, not keys or lists.", place);
      setting.items.push_back(item.Scalar());
    }
    return setting;
  }

  void assign(const std::string& key, const Setting& setting) {
    if (is_option(key)) {
      options_.emplace_back(key, setting);
    } else if (key.ends_with(".plugin")) {
      choose_plugin(role_keys.at(key.substr(0, key.rfind('.'))), setting);
    } else {
      value_keys.at(key)(pipeline_, setting);
    }
  }

  void choose_plugin(PluginChoice Pipeline::*field, const Setting& setting) {
    using Names = std::vector<std::string>;
    PluginChoice chosen{setting.items, {}, setting.place, defaults_ == nullptr};
    for (std::string& name : chosen.plugins) {
      if (name.find('/') != std::string::npos) name = Setting{{name}, {}, folder_}.path();
    }
    if (chosen.plugins == Names{"none"}) chosen.plugins.clear();
    if (chosen.plugins == Names{"auto"} && defaults_ != nullptr) {
      pipeline_.*field = defaults_->*field;
      if (field == &Pipeline::storage) pipeline_.streaming_storage = defaults_->streaming_storage;
      return;
    }
    // Options that were meant for another plugin go with it.
    if (chosen.plugins == (pipeline_.*field).plugins) chosen.options = (pipeline_.*field).options;
    pipeline_.*field = chosen;
    note_choice(field);
  }

  void note_choice(PluginChoice Pipeline::*field) {
    if (defaults_ == nullptr) return;
    (pipeline_.*field).built_in = false;
    // Whoever sets up storage gets that plugin for streaming too.
    if (field == &Pipeline::storage && pipeline_.streaming_storage.built_in) {
      pipeline_.streaming_storage = {};
    }
  }

  // Options come last, because they may be listed before their plugin.
  void finish() {
    constexpr std::string_view infix = ".options.";
    for (const auto& [key, setting] : options_) {
      const size_t at = key.find(infix);
      const auto field = role_keys.at(key.substr(0, at));
      (pipeline_.*field).options[key.substr(at + infix.size())] = setting;
      note_choice(field);
    }
  }

  Pipeline& pipeline_;
  const Pipeline* defaults_;
  std::string source_;
  std::filesystem::path folder_;
  bool has_lines_;
  std::set<std::string> seen_;
  std::vector<std::pair<std::string, Setting>> options_;
};

std::string read_pipeline_text(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream || std::filesystem::is_directory(file)) {
    refuse("cannot read the pipeline file {}.", file.string());
  }
  std::string text(most_pipeline_bytes + 1, '\0');
  text.resize(stream.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
  if (text.size() > most_pipeline_bytes) {
    refuse("{} is larger than a pipeline file may be ({}).", file.string(),
           binary_size(most_pipeline_bytes));
  }
  return text;
}

}  // namespace

PluginChoice choose_plugin(const std::string& plugin,
                           const std::map<std::string, std::string>& options) {
  PluginChoice choice{{plugin}, {}, plugin};
  for (const auto& [name, value] : options) choice.options[name] = {{value}, name, {}};
  return choice;
}

Pipeline read_pipeline(const std::filesystem::path& file, const std::vector<Override>& overrides) {
  Pipeline defaults;
  Layer(defaults, nullptr, "the built-in pipeline", {}, true).apply_text("", default_pipeline);
  Pipeline pipeline = defaults;
  if (!file.empty()) {
    Layer(pipeline, &defaults, file.string(), file.parent_path(), true)
        .apply_text("", read_pipeline_text(file));
  }
  for (const auto& [key, value, flag] : overrides) {
    if (flag.empty()) {
      Layer(pipeline, &defaults, "--set", {}, false).apply_text(key, value);
    } else {
      Layer(pipeline, &defaults, flag, {}, false).apply_plain(key, value);
    }
  }
  return pipeline;
}

}  // namespace spillway
