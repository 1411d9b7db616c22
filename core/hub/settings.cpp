// The variables mean what they mean to the huggingface_hub package.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "host/error.hpp"
#include "hub/hub.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

fs::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const std::string home = variable("HOME");
  if (home.empty()) refuse("HOME is not set, so models have no place. Set HF_HOME to a folder.");
  return home + path.substr(1);
}

std::string clean_token(std::string token, const std::string& origin) {
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    refuse("{} holds a space, a line break or another character that no token has.", origin);
  }
  return token;
}

std::chrono::seconds seconds_in(const char* name, std::chrono::seconds otherwise) {
  const std::string text = variable(name, std::to_string(otherwise.count()));
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || *end != '\0' || seconds < 1) {
    refuse("{} is {}, but must be a whole number of seconds.", name, text);
  }
  return std::chrono::seconds(seconds);
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const std::string home =
      variable("HF_HOME", variable("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
  HubSettings settings;
  settings.cache =
      expand_home(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", home + "/hub")));
  settings.endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT is {}, but must start with https:// or http://.", settings.endpoint);
  }

  std::string offline = variable("HF_HUB_OFFLINE");
  std::ranges::transform(offline, offline.begin(), [](unsigned char c) { return std::tolower(c); });
  settings.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";

  settings.list_timeout = seconds_in("HF_HUB_ETAG_TIMEOUT", settings.list_timeout);
  settings.download_timeout = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);

  settings.token = clean_token(variable("HF_TOKEN"), "HF_TOKEN");
  const std::string saved = variable("HF_TOKEN_PATH", home + "/token");
  if (settings.token.empty() && !(saved.starts_with('~') && variable("HOME").empty())) {
    std::ifstream file(expand_home(saved));
    settings.token = clean_token({std::istreambuf_iterator<char>(file), {}}, saved);
  }
  return settings;
}

}  // namespace spillway
