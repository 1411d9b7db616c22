// One command's flags. Only this file's source pays for compiling Boost.ProgramOptions.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plugin/setting.hpp"

namespace spillway::cli {

using Arguments = std::vector<std::string>;

// Thrown once --help has been answered.
struct HelpShown {};

class Flags {
 public:
  // `usage` follows "spillway ", as in "run [FLAGS]".
  Flags(std::string usage, std::string summary);
  ~Flags();

  // Later flags are listed under this heading.
  void section(const std::string& heading);
  // `name` is "long" or "long,s". Flags are read back by their long name.
  void add(const std::string& name, const std::string& value_name, const std::string& help);
  void add_switch(const std::string& name, const std::string& help);

  // `parse` then takes llama.cpp's flags too.
  void accept_llama_flags();
  // For "--long" or "-s". Empty if the command has no such flag.
  std::optional<bool> takes_value(const std::string& flag) const;

  // Refuses unknown flags, and more than `most_words` arguments that are no flags.
  void parse(const Arguments& arguments, size_t most_words = 0);

  // All that was parsed, in the command's own flags.
  const Arguments& arguments() const;
  const Arguments& words() const;
  bool has(const std::string& name) const;
  // Every value of a flag that may be repeated.
  Arguments all(const std::string& name) const;
  // The last value given. Setting's readers refuse one that they cannot convert.
  std::optional<Setting> find(const std::string& name) const;
  // Refuses a flag that is missing.
  Setting get(const std::string& name) const;

  std::string text(const std::string& name, const std::string& otherwise = "") const;
  std::filesystem::path path(const std::string& name,
                             const std::filesystem::path& otherwise = {}) const;
  uint64_t integer(const std::string& name, uint64_t otherwise) const;
  double real(const std::string& name, double otherwise) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway::cli
