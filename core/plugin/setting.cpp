#include "plugin/setting.hpp"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.hpp"
#include "base/units.hpp"

namespace spillway {

namespace {

template <class Number>
bool parse_whole(const std::string& text, Number& value) {
  const char* end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, value);
  return status == std::errc() && rest == end;
}

std::filesystem::path resolve_path(const std::string& text, const std::filesystem::path& folder) {
  if (text.empty()) return {};
  const char* home = std::getenv("HOME");
  if (home != nullptr && (text == "~" || text.starts_with("~/"))) return home + text.substr(1);
  return folder / text;
}

}  // namespace

const std::string& Setting::text() const {
  if (items.size() != 1) refuse("{} takes one value, not a list.", place);
  return items[0];
}

std::vector<Setting> Setting::each() const {
  std::vector<Setting> all;
  for (const std::string& item : items) {
    std::vector<std::string> pieces;
    boost::split(pieces, item, boost::is_any_of(","));
    for (const std::string& piece : pieces)
      all.push_back({{boost::trim_copy(piece)}, place, folder});
  }
  if (all.empty()) refuse("{} needs a value.", place);
  return all;
}

bool Setting::flag() const {
  std::string word = text();
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  refuse("{} must be true or false, not \"{}\".", place, text());
}

uint64_t Setting::integer() const {
  int64_t value = 0;
  if (!parse_whole(text(), value) || value < 0) {
    refuse("{} must be a whole number of 0 or more, not \"{}\".", place, text());
  }
  return value;
}

uint64_t Setting::size() const {
  const auto bytes = parse_size(text());
  if (!bytes) refuse("{} must be a size such as 200KiB or 24GiB, not \"{}\".", place, text());
  return *bytes;
}

uint64_t Setting::budget() const {
  const uint64_t bytes = size();
  if (bytes > 0 && bytes < KiB && std::isdigit(text().back() & 0xFF) != 0) {
    refuse("{0} {1} would be a number of bytes. Add a unit, as in {1}GiB or {1}.5GiB.", place,
           text());
  }
  return bytes;
}

double Setting::real() const {
  double value = 0;
  if (!parse_whole(text(), value) || !std::isfinite(value)) {
    refuse("{} must be a number such as 0.5, not \"{}\".", place, text());
  }
  return value;
}

std::filesystem::path Setting::path() const { return resolve_path(text(), folder); }

std::vector<std::filesystem::path> Setting::paths() const {
  std::vector<std::filesystem::path> result;
  for (const std::string& item : items) {
    if (!item.empty()) result.push_back(resolve_path(item, folder));
  }
  return result;
}

}  // namespace spillway
