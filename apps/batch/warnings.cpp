#include "batch/warnings.hpp"

#include "base/log.hpp"

namespace spillway {
namespace {

constexpr size_t most_of_a_kind = 10;

}  // namespace

void BatchWarnings::always(const std::string& message) {
  if (!said_.insert(message).second) return;
  display_.clear();
  warn("{}", message);
}

void BatchWarnings::bad_line(const std::string& message) {
  if (bad_lines_++ < most_of_a_kind) always(message);
}

void BatchWarnings::unknown_field(const UnknownField& field) {
  const std::string message = field.description() + " It is ignored.";
  if (said_.contains(message)) return;
  if (field.near_miss || unknown_fields_++ < most_of_a_kind) {
    always(message);
  } else {
    always("more fields are ignored. Only those that resemble a parameter are named from here on.");
  }
}

}  // namespace spillway
