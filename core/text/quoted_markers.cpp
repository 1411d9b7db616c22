#include "text/quoted_markers.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "text/messages.hpp"
#include "text/sampler.hpp"

namespace spillway {
namespace {

// Digits pass through JSON and changes of case.
std::string random_digits() { return fmt::format("{:010}{:010}", random_seed(), random_seed()); }

}  // namespace

QuotedMarkers::QuotedMarkers(const Dialect& dialect)
    : dialect_(dialect), placeholder_(random_digits()) {}

void QuotedMarkers::hide(Json& messages) const {
  if (!dialect_.has_markup_thoughts()) return;
  constexpr size_t nowhere = std::string_view::npos;
  const std::string_view marker = dialect_.think_close;
  for (Json& message : messages) {
    if (!has_role(message, "assistant")) continue;
    const std::string_view content = text_at(message, "content");
    const bool thought_apart =
        message.contains("reasoning_content") && !content.starts_with(dialect_.think_open);
    const size_t end = thought_apart ? nowhere : dialect_.end_of_thought(content);
    std::string hidden;
    size_t copied = 0;
    for (size_t at = content.find(marker); at != nowhere; at = content.find(marker, at + 1)) {
      if (at == end) continue;
      hidden.append(content, copied, at - copied).append(placeholder_);
      copied = at + marker.size();
    }
    if (copied > 0) message["content"] = hidden.append(content, copied);
  }
}

jinja::Text QuotedMarkers::restore(jinja::Text prompt) const {
  if (prompt.find(placeholder_) == jinja::Text::npos) return prompt;
  return prompt.replace(placeholder_, jinja::Text(dialect_.think_close, Origin::model));
}

}  // namespace spillway
