#pragma once

#include <fmt/core.h>

#include <utility>

#include "spillway/plugin.hpp"

namespace spillway {

// The one exception type of the core, and of what plugins report.
using spw::Failure;

// The user's input is wrong or asks for something unsupported: exit status 2.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure(SPW_BAD_INPUT, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Something broke while running: exit status 1.
template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure(SPW_FAILED, fmt::format(format, std::forward<Arguments>(arguments)...));
}

inline bool is_refusal(const Failure& failure) {
  return failure.status() == SPW_BAD_INPUT || failure.status() == SPW_UNSUPPORTED;
}

}  // namespace spillway
