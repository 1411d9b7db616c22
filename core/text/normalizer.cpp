#include "text/normalizer.hpp"

#include <algorithm>

#include "text/composition.hpp"

namespace spillway {
namespace {

// What composition changes has the lowest origin of the characters around it, so that a user's
// text gains no right to spell special tokens.
std::vector<Origin> origins_composed(std::string_view text, std::span<const Origin> origins) {
  std::vector<Origin> result;
  while (!text.empty()) {
    const std::string_view before = first_composition_unit(text);
    const std::string after = composed(before);
    const auto kept = std::ranges::mismatch(before, after).in1 - before.begin();
    result.insert(result.end(), origins.begin(), origins.begin() + kept);
    result.insert(result.end(), after.size() - kept,
                  std::ranges::min(origins.first(before.size())));
    text.remove_prefix(before.size());
    origins = origins.subspan(before.size());
  }
  return result;
}

}  // namespace

std::string with_space_marks(std::string_view text) {
  std::string marked;
  for (const char& byte : text) marked += byte == ' ' ? space_mark : std::string_view(&byte, 1);
  return marked;
}

std::string Normalizer::apply(std::string_view text) const {
  if (composes) return composed(text);
  std::string result = marks_spaces ? with_space_marks(text) : std::string(text);
  if (prefixes) result.insert(0, space_mark);
  return result;
}

std::vector<Origin> Normalizer::origins_after(std::string_view text,
                                              std::span<const Origin> origins) const {
  if (composes) return origins_composed(text, origins);
  std::vector<Origin> result(prefixes ? space_mark.size() : 0, Origin::user);
  for (size_t at = 0; at < text.size(); ++at) {
    result.insert(result.end(), marks_spaces && text[at] == ' ' ? space_mark.size() : 1,
                  origins[at]);
  }
  return result;
}

}  // namespace spillway
