#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/json.hpp"

namespace spillway {

struct UnknownField {
  std::string name;
  std::string nearest;     // of the parameters
  bool near_miss = false;  // so near that it is a typo, and no field of some other program

  std::string description() const;
};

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

  // For one that has no effect, so that a typo in it has none either.
  void pass_over(const std::string& name) { passed_over_.push_back(name); }

  // Those that are present but that no call has asked for.
  std::vector<UnknownField> unknown() const;

  [[noreturn]] void reject(const std::string& name, std::string_view expected) const;

 private:
  const Json& object_;
  std::vector<std::string> known_;
  std::vector<std::string> passed_over_;
};

// A value as an error message quotes it, cut short if it is long.
std::string excerpt(const Json& value);

}  // namespace spillway
