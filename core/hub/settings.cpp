// The variables mean what they mean to the huggingface_hub package.
#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.hpp"
#include "hub/cache.hpp"
#include "hub/http.hpp"
#include "hub/hub.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool is_true(const std::string& value) {
  const std::string word = lower_case(value);
  return word == "1" || word == "true" || word == "yes" || word == "on";
}

// $NAME and ${NAME}, as a service's settings leave them. One that is not set stays.
std::string expand_variables(std::string text) {
  for (size_t at = 0; (at = text.find('$', at)) != text.npos;) {
    const size_t braces = text[at + 1] == '{' ? 1 : 0;
    const size_t start = at + 1 + braces;
    size_t end = start;
    while (std::isalnum(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_') ++end;
    const char* value = std::getenv(text.substr(start, end - start).c_str());
    if (value == nullptr || (braces == 1 && text[end] != '}')) {
      ++at;
    } else {
      text.replace(at, end + braces - at, value);
      at += std::string_view(value).size();
    }
  }
  return text;
}

fs::path expand_path(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return expand_variables(path);
  const std::string home = variable("HOME");
  if (home.empty()) refuse("HOME is not set, so models have no place. Set HF_HOME to a folder.");
  return home + expand_variables(path.substr(1));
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

std::string find_token(const std::string& home) {
  if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (std::string token = clean_token(variable(name), name); !token.empty()) return token;
  }
  const std::string saved = variable("HF_TOKEN_PATH", home + "/token");
  if (saved.starts_with('~') && variable("HOME").empty()) return "";
  return clean_token(read_cached_text(expand_path(saved)), saved);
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
      expand_path(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", home + "/hub")));
  settings.endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT is {}, but must start with https:// or http://.", settings.endpoint);
  }
  settings.offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE")));
  settings.list_timeout = seconds_in("HF_HUB_ETAG_TIMEOUT", settings.list_timeout);
  settings.download_timeout = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  settings.token = find_token(home);
  return settings;
}

}  // namespace spillway
