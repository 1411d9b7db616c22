#include "batch/warnings.hpp"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <sstream>

#include "base/log.hpp"

namespace spillway {
namespace {

constexpr size_t most_of_a_kind = 10;

bool within_edits(std::string_view one, std::string_view other, size_t edits) {
  while (!one.empty() && !other.empty() && std::tolower(one[0] & 0xFF) == other[0]) {
    one.remove_prefix(1);
    other.remove_prefix(1);
  }
  if (one.empty() || other.empty()) return one.size() + other.size() <= edits;
  return edits > 0 && (within_edits(one.substr(1), other.substr(1), edits - 1) ||
                       within_edits(one.substr(1), other, edits - 1) ||
                       within_edits(one, other.substr(1), edits - 1));
}

// The description quotes the field and then the nearest parameter.
bool is_near_miss(const std::string& description) {
  std::istringstream words(description);
  std::string field;
  std::string nearest;
  words >> std::quoted(field);
  std::getline(words.ignore(std::ssize(description), '"'), nearest, '"');
  // Two letters that changed places are two edits, and max_new_tokens is four from max_tokens.
  const size_t edits = field.size() < 4 ? 1 : std::clamp<size_t>(field.size() / 3, 2, 4);
  return within_edits(field, nearest, edits);
}

}  // namespace

void BatchWarnings::always(const std::string& message) {
  if (!said_.insert(message).second) return;
  display_.clear();
  warn("{}", message);
}

void BatchWarnings::bad_line(const std::string& message) {
  if (bad_lines_++ < most_of_a_kind) always(message);
}

void BatchWarnings::unknown_field(const std::string& description) {
  const std::string message = description + " It is ignored.";
  if (said_.contains(message)) return;
  if (is_near_miss(description) || unknown_fields_++ < most_of_a_kind) {
    always(message);
  } else {
    always("more fields are ignored. Only those that resemble a parameter are named from here on.");
  }
}

}  // namespace spillway
