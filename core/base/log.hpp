#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "spillway/plugin.h"

namespace spillway {

// Messages go to standard error. Those below the level, at first SPW_LOG_INFO, are dropped.
void set_log_level(int32_t level);
void log_message(int32_t level, std::string_view message);

template <class... Arguments>
void debug(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  log_message(SPW_LOG_DEBUG, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void inform(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  log_message(SPW_LOG_INFO, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void warn(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  log_message(SPW_LOG_WARNING, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace spillway
