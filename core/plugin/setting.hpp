#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace spillway {

// A value as the user wrote it. Each reader refuses, naming the place, what it cannot convert.
struct Setting {
  std::vector<std::string> items;  // one, unless a list was written
  std::string place;               // "my.yaml:7: tiers.tile", or "--set tiers.tile"
  std::filesystem::path folder;    // that relative paths start from

  const std::string& text() const;
  bool flag() const;
  uint64_t integer() const;
  uint64_t size() const;
  // The size of a whole memory or folder, where "24" has lost its unit.
  uint64_t budget() const;
  double real() const;
  std::filesystem::path path() const;
  std::vector<std::filesystem::path> paths() const;

  // One for each item of a list, which may also be written with commas alone.
  std::vector<Setting> each() const;

  // Empty for "auto".
  template <class Value>
  std::optional<Value> unless_auto(Value (Setting::*read)() const) const {
    return text() == "auto" ? std::nullopt : std::optional((this->*read)());
  }
};

}  // namespace spillway
