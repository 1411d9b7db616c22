#include "common_flags.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <iostream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "hub/locator.hpp"
#include "terminal.hpp"
#include "text/require_utf8.hpp"

namespace spillway::cli {

namespace {

constexpr uint64_t most_text_bytes = 64 * MiB;

struct KeyFlag {
  const char* name;
  const char* value_name;
  const char* key;
  const char* help;
};

constexpr std::array key_flags{
    KeyFlag{"model,m", "MODEL", "model",
            "A GGUF file, a folder, hf:owner/repo[@revision][:quant] or ollama:NAME"},
    KeyFlag{"ctx-size,c", "N", "context", "The most tokens in a sequence; unused context is free"},
    KeyFlag{"vram", "SIZE[,SIZE]", "tiers.vram",
            "Cap all the VRAM that the process takes, of each GPU"},
    KeyFlag{"gpus", "N[,N]", "kernels.device.options.gpu",
            "The GPUs to use, the main one first; all that help by default"},
    KeyFlag{"ram", "SIZE", "tiers.ram", "Cap all the RAM that the process takes"},
    KeyFlag{"draft-model", "MODEL", "policies.draft.model",
            "A small model of the same family, for more speed with the same answers"},
    KeyFlag{"skip-threshold", "X", "policies.skip.options.threshold",
            "Skip layers whose output has a cosine similarity to their input above X"},
    KeyFlag{"skip-profile", "FILE", "policies.skip.options.profile",
            "Skip the blocks that `spillway calibrate` found cheapest"},
    KeyFlag{"skip-budget", "PERCENT", "policies.skip.options.budget",
            "With a profile, the rise in perplexity to allow; 10 by default"}};

std::string long_name(const KeyFlag& flag) { return {flag.name, std::strcspn(flag.name, ",")}; }

std::string read_stream(std::istream& stream, const std::string& name) {
  std::string text;
  std::array<char, 64 * KiB> piece;
  while (stream.read(piece.data(), piece.size()).gcount() > 0) {
    text.append(piece.data(), stream.gcount());
    if (text.size() > most_text_bytes) {
      refuse("{} is larger than a text may be ({}).", name, binary_size(most_text_bytes));
    }
  }
  if (stream.bad()) refuse("cannot read {}: {}.", name, std::strerror(errno));
  return text;
}

// A pipe or a terminal has nothing to lose.
void check_destination(const Flags& flags, const std::string& flag, std::string_view what,
                       std::string_view own_start) {
  const std::filesystem::path path = flags.path(flag);
  std::error_code absent;
  const bool holds_data =
      is_block_file(path, absent) || (is_regular_file(path, absent) && !is_empty(path));
  if (!holds_data) return;
  std::string start(own_start.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start == own_start) return;
  refuse("{} exists and is no {}, so it stays. Choose another --{}.", path.string(), what, flag);
}

void choose_gpus(const Setting& list, PluginChoice& kernels) {
  std::vector<std::string>& gpus = kernels.options["gpu"].items = {};
  for (const Setting& gpu : list.each()) gpus.push_back(std::to_string(gpu.integer()));
  // Whoever names a GPU does not want the CPU in its place.
  if (kernels.plugins.size() > 1) std::erase(kernels.plugins, "kernels-cpu");
}

std::optional<CacheDirectory> cache_directory_from(const Flags& flags) {
  const std::optional<Setting> size = flags.find("cache-dir-size");
  if (!flags.has("cache-dir")) {
    if (size) refuse("--cache-dir-size needs --cache-dir.");
    return std::nullopt;
  }
  // An empty name is most likely a shell variable that was never set.
  if (flags.text("cache-dir").empty()) refuse("--cache-dir needs the name of a folder.");
  if (flags.has("record-routing")) {
    refuse("--record-routing cannot see the tokens that --cache-dir has kept. Give only one.");
  }
  CacheDirectory directory{flags.path("cache-dir")};
  if (size) directory.most_bytes = size->budget();
  return directory;
}

}  // namespace

void add_pipeline_flags(Flags& flags) {
  flags.section("Model and memory");
  for (const KeyFlag& flag : key_flags) flags.add(flag.name, flag.value_name, flag.help);
  flags.add("threads", "N", "Threads that compute on the CPU; one for each core by default");
  flags.add("config", "FILE", "A pipeline file; flags take precedence");
  flags.add("set", "KEY=VALUE",
            "Any key of the pipeline, such as tiers.host.weights=0; repeatable");
  flags.add("trace", "FILE", "Write a timeline of reads, copies and kernels, for Perfetto");
  flags.add_switch("verbose,v", "Say what is chosen, and why");
  flags.accept_llama_flags();
}

void add_routing_flag(Flags& flags) {
  flags.add("record-routing", "FILE",
            "Write the experts that each token chooses, for `replay`. Turns drafts off");
}

void add_cache_flags(Flags& flags) {
  flags.add("cache-dir", "DIR",
            "Keep computed prompts here across restarts. It then holds what users wrote");
  flags.add(
      "cache-dir-size", "SIZE",
      fmt::format("Cap that folder; {} by default", binary_size(CacheDirectory().most_bytes)));
}

Pipeline pipeline_from(const Flags& flags, const std::optional<std::string>& file,
                       std::vector<Override> defaults) {
  if (flags.has("verbose")) set_log_level(SPW_LOG_DEBUG);
  std::vector<Override> overrides = std::move(defaults);
  if (flags.has("skip-threshold") || flags.has("skip-profile") || flags.has("skip-budget")) {
    overrides.push_back({"policies.skip.plugin", "skip-policy"});
  }
  for (const std::string& assignment : flags.all("set")) {
    const size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      refuse("--set takes KEY=VALUE, not \"{}\".", assignment);
    }
    overrides.push_back({assignment.substr(0, equals), assignment.substr(equals + 1)});
  }
  for (const KeyFlag& flag : key_flags) {
    const std::string name = long_name(flag);
    if (flags.has(name)) overrides.push_back({flag.key, flags.text(name), "--" + name});
  }
  if (flags.has("record-routing")) {
    overrides.push_back({"policies.draft", "{plugin: none, model: ''}"});
  }
  const std::string path = file.value_or(flags.text("config"));
  Pipeline pipeline = read_pipeline(Setting{{path}, "--config", {}}.path(), overrides);
  if (flags.has("gpus")) choose_gpus(flags.get("gpus"), pipeline.device_kernels);
  for (PluginChoice* kernels : {&pipeline.device_kernels, &pipeline.cpu_kernels}) {
    if (flags.has("threads") && std::ranges::count(kernels->plugins, "kernels-cpu") > 0) {
      kernels->options["kernels-cpu.threads"] = flags.get("threads");
    }
  }
  return pipeline;
}

Arguments pipeline_arguments(const Flags& flags) {
  Arguments names{"config", "threads", "set", "trace", "record-routing"};
  for (const KeyFlag& flag : key_flags) names.push_back(long_name(flag));
  Arguments arguments;
  for (const std::string& name : names) {
    for (const std::string& value : flags.all(name)) {
      arguments.insert(arguments.end(), {"--" + name, value});
    }
  }
  return arguments;
}

Engine open_engine(const Pipeline& pipeline, const RuntimeOptions& options) {
  return Engine(pipeline, options, hub_locator(options.progress));
}

RuntimeOptions runtime_options_from(const Flags& flags) {
  check_destination(flags, "trace", "timeline",
                    R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"spillway"}})");
  check_destination(flags, "record-routing", "record of routing", R"({"tok": )");
  return {.trace = flags.path("trace"),
          .routing = flags.path("record-routing"),
          .progress = progress_bar(),
          .checkpoint = check_interrupt,
          .cache_directory = cache_directory_from(flags)};
}

void add_sampling_flags(Flags& flags) {
  const SamplingSettings usual;
  flags.section("Sampling (a model's own settings replace these defaults)");
  flags.add("n-tokens,n", "N", "The most tokens to generate; -1 for no limit, the default");
  flags.add("temperature,t", "X", fmt::format("0 is greedy; {} by default", usual.temperature));
  flags.add("top-k", "N", fmt::format("0 keeps all; {} by default", usual.top_k));
  flags.add("top-p", "X", fmt::format("1 keeps all; {} by default", usual.top_p));
  flags.add("min-p", "X", "Drop tokens below this share of the likeliest; off by default");
  flags.add("repeat-penalty", "X", "Discourage recent tokens; off by default");
  flags.add("repeat-last-n", "N",
            fmt::format("How many are recent; -1 is all, and {} the default", usual.repeat_window));
  flags.add("presence-penalty", "X", "Discourage tokens that the answer has; off by default");
  flags.add("frequency-penalty", "X", "The same, for each time that it has them; off by default");
  flags.add("seed", "N", "For repeatable samples; -1 is random, the default");
  flags.add("stop", "TEXT", "End before this text; repeatable");
  flags.add_switch("ignore-eos", "Go on past the end of the turn");
}

SamplingSettings sampling_from(const Flags& flags, SamplingSettings sampling) {
  const auto read = [&](const char* name, float& value) {
    value = static_cast<float>(flags.real(name, value));
  };
  read("temperature", sampling.temperature);
  read("top-p", sampling.top_p);
  read("min-p", sampling.min_p);
  read("repeat-penalty", sampling.repeat_penalty);
  read("presence-penalty", sampling.presence_penalty);
  read("frequency-penalty", sampling.frequency_penalty);
  if (const auto window = flags.find("repeat-last-n")) {
    sampling.repeat_window =
        window->text() == "-1"
            ? -1
            : static_cast<int32_t>(std::min<uint64_t>(window->integer(), INT32_MAX));
  }
  sampling.top_k =
      static_cast<int32_t>(std::min<uint64_t>(flags.integer("top-k", sampling.top_k), INT32_MAX));
  sampling.seed = flags.text("seed", "-1") == "-1" ? random_seed() : flags.get("seed").integer();
  sampling.validate();
  return sampling;
}

Request request_from(const Flags& flags) {
  Request request{.sampling = sampling_from(flags, {}),
                  .stops = flags.all("stop"),
                  .ignore_turn_end = flags.has("ignore-eos")};
  for (const std::string& stop : request.stops) require_utf8(stop, "--stop");
  if (flags.text("n-tokens") != "-1") request.most_tokens = flags.integer("n-tokens", UINT64_MAX);
  return request;
}

void add_text_flags(Flags& flags) {
  flags.add("prompt,p", "TEXT", "The text");
  flags.add("file,f", "FILE", "Read the text from a file; standard input by default");
}

std::string text_from(const Flags& flags) {
  if (flags.has("prompt") && flags.has("file")) refuse("give -p or -f, not both.");
  if (flags.has("prompt")) return utf8_from(flags, "prompt");
  if (!flags.has("file") && isatty(STDIN_FILENO) != 0) {
    refuse("give the text with -p TEXT or -f FILE, or pipe it in.");
  }
  return read_text_file(flags.text("file", "-"));
}

std::string utf8_from(const Flags& flags, const std::string& name) {
  std::string text = flags.text(name);
  require_utf8(text, "--" + name);
  return text;
}

std::string read_text_file(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(Setting{{path}, "--file", {}}.path(), std::ios::binary);
  if (path != "-" && !file) refuse("cannot read {}: {}.", path, std::strerror(errno));
  const std::string name = path == "-" ? "standard input" : path;
  const std::string raw = read_stream(path == "-" ? std::cin : file, name);
  if (raw.starts_with("\xFF\xFE") || raw.starts_with("\xFE\xFF")) {
    refuse("{} is UTF-16. Save it as UTF-8.", name);
  }
  require_utf8(raw, name);
  // UTF-16 without its mark passes for UTF-8 as long as its letters are ASCII.
  if (const size_t zero = raw.find('\0'); zero != std::string::npos) {
    refuse("{} is not UTF-8 text: it has a zero byte at offset {}. Save it as UTF-8.", name, zero);
  }
  std::string text;
  for (size_t i = raw.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < raw.size(); ++i) {
    if (raw[i] != '\r' || raw[i + 1] != '\n') text += raw[i];
  }
  // Some Mac programs end lines with a carriage return alone.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

}  // namespace spillway::cli
