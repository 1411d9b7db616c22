// The `main` of the kernel benchmarks, which take one word and then a list of cases.
#pragma once

#include <map>
#include <span>
#include <sstream>
#include <string>

#include "base/error.hpp"

namespace spillway::bench {

// A first word, and after it any number of ",OPTION=VALUE" for the plugin.
struct Subject {
  explicit Subject(const std::string& text) {
    std::istringstream fields(text);
    std::getline(fields, word, ',');
    for (std::string field; std::getline(fields, field, ',');) {
      const size_t equals = field.find('=');
      if (equals == std::string::npos) refuse("\"{}\" is not of the form OPTION=VALUE.", field);
      options[field.substr(0, equals)] = field.substr(equals + 1);
    }
  }

  std::string word;
  std::map<std::string, std::string> options;
};

template <class Body>
int run_program(std::span<char*> words, const std::string& usage, const Body& body) {
  spw_error error;
  const spw_status status = spw::guard(&error, [&] {
    if (words.size() < 3) refuse("{}", usage);
    body(words[1], words.subspan(2));
  });
  if (status == SPW_OK) return 0;
  fmt::print(stderr, "{}\n", error.message);
  return status == SPW_BAD_INPUT ? 2 : 1;
}

}  // namespace spillway::bench
