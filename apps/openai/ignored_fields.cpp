#include "openai/ignored_fields.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "openai/fields.hpp"

namespace spillway {

namespace {
constexpr size_t most_logged = 64;
}

void IgnoredFieldLog::note(const std::string& name) {
  const std::string quoted = excerpt(name);
  const std::scoped_lock lock(mutex_);
  if (logged_.size() > most_logged || !logged_.insert(quoted).second) return;
  if (logged_.size() > most_logged) {
    warn("more unknown fields are ignored, and not named from here on.");
  } else {
    warn("the unknown field {} is ignored.", quoted);
  }
}

}  // namespace spillway
