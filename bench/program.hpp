// The `main` of the kernel benchmarks, which take one word and then a list of cases.
#pragma once

#include <span>
#include <string>

#include "base/error.hpp"

namespace spillway::bench {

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
