#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/json.hpp"

namespace spillway {

// Reads a request's parameters, refusing a wrong type or range by name. Null counts as absent.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {}

  const Json& any(const std::string& name);
  const Json& object(const std::string& name);
  std::optional<bool> flag(const std::string& name);
  std::optional<float> real(const std::string& name);
  std::optional<int64_t> integer(const std::string& name, int64_t lowest, int64_t highest);
  std::optional<std::string> text(const std::string& name);

  // The parameters that are present but that no call has asked for.
  std::vector<std::string> unread() const;
  // Quotes `name` and then the nearest known one, by which a reader can tell a typo from a field
  // that was never meant as a parameter.
  std::string describe_unknown(const std::string& name) const;

  [[noreturn]] void reject(const std::string& name, std::string_view expected) const;

 private:
  const Json& object_;
  std::vector<std::string> known_;
};

// A value as an error message quotes it, cut short if it is long.
std::string excerpt(const Json& value);

}  // namespace spillway
