#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>
#include <sstream>

#include "commands.hpp"
#include "common_flags.hpp"
#include "query_flags.hpp"
#include "server/server.hpp"

namespace spillway::cli {

namespace {

constexpr const char* api_key_variable = "SPILLWAY_API_KEY";
constexpr uint64_t longest_queue = 16'384;

// An empty key is most likely a shell variable that was never set.
std::string checked_key(std::string key, std::string_view source) {
  if (key.empty() ||
      !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    refuse("{} must be one or more visible ASCII characters, with no space or line break.", source);
  }
  return key;
}

void read_key_file(const std::string& path, std::vector<std::string>& keys) {
  const size_t before = keys.size();
  std::istringstream lines(read_text_file(path));
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    boost::trim(line);
    if (line.empty() || line.starts_with('#')) continue;
    keys.push_back(checked_key(line, fmt::format("the key on line {} of {}", number, path)));
  }
  if (keys.size() == before) refuse("--api-key-file {} holds no key.", path);
}

std::vector<std::string> api_keys_from(const Flags& flags) {
  std::vector<std::string> keys;
  for (const std::string& key : flags.all("api-key")) keys.push_back(checked_key(key, "--api-key"));
  for (const std::string& path : flags.all("api-key-file")) read_key_file(path, keys);
  const char* variable = std::getenv(api_key_variable);
  if (keys.empty() && variable != nullptr) keys.push_back(checked_key(variable, api_key_variable));
  return keys;
}

double seconds_from(const Flags& flags, const std::string& name, double otherwise) {
  const double seconds = flags.real(name, otherwise);
  if (seconds > 0) return seconds;
  refuse("--{} must be more than 0 seconds, not {}.", name, seconds);
}

}  // namespace

int serve_command(const Arguments& arguments) {
  ServerOptions options;
  Flags flags(
      "serve [-m MODEL] [--host ADDRESS] [--port N] [FLAGS]",
      "Serves OpenAI's and Anthropic's APIs. The sampling flags are defaults for requests.");
  flags.add("host", "ADDRESS", fmt::format("Where to listen; {} by default", options.host));
  flags.add("port", "N", fmt::format("0 takes any that is free; {} by default", options.port));
  flags.add("api-key", "KEY",
            fmt::format("Require this key; repeatable; {} sets one too", api_key_variable));
  flags.add("api-key-file", "FILE", "Require one of these keys, one to a line");
  flags.add("allow-origin", "ORIGIN",
            "Let web pages from here use it, or from * anywhere; repeatable");
  flags.add("queue", "N", fmt::format("The most requests at once; {} by default", options.queue));
  flags.add("idle-timeout", "SECONDS",
            fmt::format("Drop a silent client after this; {} by default", options.idle_seconds));
  flags.add("heartbeat", "SECONDS",
            fmt::format("Send a silent stream a comment after this; {} by default",
                        options.heartbeat_seconds));
  flags.add_switch("special", "Read special tokens in the prompts of /v1/completions");
  add_cache_flags(flags);
  add_query_flags(flags);
  flags.parse(arguments);

  options.host = flags.text("host", options.host);
  options.port = count_from(flags, "port", options.port, 0, UINT16_MAX);
  options.keys = api_keys_from(flags);
  options.origins = flags.all("allow-origin");
  options.queue = count_from(flags, "queue", options.queue, 1, longest_queue);
  options.idle_seconds = seconds_from(flags, "idle-timeout", options.idle_seconds);
  options.heartbeat_seconds = seconds_from(flags, "heartbeat", options.heartbeat_seconds);
  const QueryDefaults defaults = query_defaults_from(flags);
  serve(
      pipeline_from(flags), runtime_options_from(flags),
      [&](const Engine& engine) { return with_model_defaults(defaults, flags, engine); }, options);
  return 0;
}

}  // namespace spillway::cli
