// Files in ~/.cache/spillway, which only save time.
#pragma once

#include <filesystem>
#include <string_view>

namespace spillway {

// Empty for a user without a home.
std::filesystem::path cache_path(const std::string& name);
// Whole or not at all. A failure is only logged.
void save_in_cache(const std::string& name, std::string_view content);

}  // namespace spillway
