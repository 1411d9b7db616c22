#include "grammar/string_formats.hpp"

#include <map>

#include "base/error.hpp"

namespace spillway::grammar {
namespace {

// RFC 3339, without the year 0 and leap seconds, which most parsers refuse.
constexpr std::string_view date_pattern =
    R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
    R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view time_pattern =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";

std::string duration_pattern() {
  constexpr std::string_view time = "T(#H(#M(#S)?)?|#M(#S)?|#S)";
  std::string pattern;
  for (const char symbol : fmt::format("P((#D|#M(#D)?|#Y(#M(#D)?)?)({0})?|{0}|#W)", time)) {
    pattern += symbol == '#' ? R"(\d{1,9})" : std::string(1, symbol);
  }
  return pattern;
}

// RFC 4291, in hexadecimal groups.
std::string ipv6_pattern() {
  const auto up_to = [](int groups) {
    return groups == 0 ? "" : fmt::format("({0}(:{0}){{0,{1}}})?", "[0-9a-fA-F]{1,4}", groups - 1);
  };
  std::string pattern = "[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){7}|::" + up_to(7);
  for (int before = 1; before <= 7; ++before) {
    pattern += fmt::format("|([0-9a-fA-F]{{1,4}}:){{{}}}:{}", before, up_to(7 - before));
  }
  return pattern;
}

std::map<std::string_view, std::string> make_patterns() {
  constexpr std::string_view octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  constexpr std::string_view label = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
  const std::string email =
      fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", R"([\w!#$%&'*+/=?^`{|}~-]+)", label);
  const std::string hostname = fmt::format(R"((?!.*[^.]{{64}}){0}(\.{0})*)", label);

  // RFC 3986, with a host that is a name or an IPv4 address, and no user.
  constexpr std::string_view path = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string tail = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", path);
  const std::string uri = fmt::format(
      R"([a-zA-Z][a-zA-Z0-9+.-]*:(//[\w.~-]+(:\d+)?(/{0}*)*|///({0}|/)*|/?{0}({0}|/)*){1})", path,
      tail);
  const std::string reference =
      fmt::format(R"({0}|(/({1}({1}|/)*)?|[\w.~-]+(/{1}*)*)?{2})", uri, path, tail);

  return {{"date", std::string(date_pattern)},
          {"time", std::string(time_pattern)},
          {"date-time", fmt::format("{}T{}", date_pattern, time_pattern)},
          {"duration", duration_pattern()},
          {"email", email},
          {"idn-email", email},
          {"hostname", hostname},
          {"idn-hostname", hostname},
          {"ipv4", fmt::format(R"({0}(\.{0}){{3}})", octet)},
          {"ipv6", "(" + ipv6_pattern() + ")"},
          {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
          {"uri", uri},
          {"iri", uri},
          {"uri-reference", "(" + reference + ")"},
          {"iri-reference", "(" + reference + ")"},
          {"json-pointer", "(/([^~/]|~[01])*)*"}};
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const std::map<std::string_view, std::string> patterns = make_patterns();
  if (format == "regex" || format == "uri-template" || format == "relative-json-pointer") {
    refuse("the schema's \"format\": \"{}\" cannot be enforced. Leave it out.", format);
  }
  const auto found = patterns.find(format);
  return found != patterns.end() ? std::optional("^" + found->second + "$") : std::nullopt;
}

}  // namespace spillway::grammar
